project:
  type: website
  output-dir: _docs

format:
  html:
    theme: cosmo
    toc: true
    code-overflow: wrap
    html-math-method: mathml  # browsers draw it themselves, so the site loads nothing from elsewhere
    mainfont: system-ui

website:
  title: recnb
  sidebar:
    style: floating
    search: true
    collapse-level: 1

metadata-files: [sidebar.yml]  # nbdev writes it from the folders
