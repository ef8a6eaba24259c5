"""Hand the version, description and requirements in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithNotebooks(build_py):
    """Ship the job notebooks, which live outside the package, as recnb/notebooks."""

    def run(self) -> None:
        super().run()
        target = Path(self.build_lib, "recnb", "notebooks")
        self.mkpath(str(target))
        for notebook in Path("nbs").glob("*.ipynb"):
            self.copy_file(str(notebook), str(target))


ini = ConfigParser()
ini.read("settings.ini", encoding="utf-8")
settings = ini["DEFAULT"]

setup(
    version=settings["version"],
    description=settings["description"],
    install_requires=settings["requirements"].split(),
    extras_require={
        extra: settings[f"{extra}_requirements"].split() for extra in ("dev", "bench", "bitsandbytes", "vllm")
    },
    cmdclass={"build_py": BuildWithNotebooks},
)
