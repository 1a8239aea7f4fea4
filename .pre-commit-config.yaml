# The hooks use the tools that `make` installs in .venv, so their versions are the locked ones.
repos:
  - repo: local
    hooks:
      - id: check
        name: format, lint, types and imports
        entry: make check
        language: system
        pass_filenames: false
        files: \.(py|toml)$
