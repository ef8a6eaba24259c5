project:
  type: website
  output-dir: _docs

format:
  html:
    toc: true
    grid:
      body-width: 1150px
    code-overflow: wrap
    html-math-method: mathml  # browsers draw it themselves, so the site loads nothing from elsewhere

website:
  title: recnb
  sidebar:
    style: floating
    search: true
    collapse-level: 1

metadata-files: [sidebar.yml]  # nbdev writes it from the folders
