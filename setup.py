"""Hand the version, description and requirements in settings.ini to setuptools."""

from configparser import ConfigParser

from setuptools import setup

ini = ConfigParser()
ini.read("settings.ini", encoding="utf-8")
settings = ini["DEFAULT"]

setup(
    version=settings["version"],
    description=settings["description"],
    install_requires=settings["requirements"].split(),
    extras_require={"dev": settings["dev_requirements"].split(), "bench": settings["bench_requirements"].split()},
)
