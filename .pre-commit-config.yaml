# The hooks use the tools in .venv, so that they agree with `make lint`. Install them with `make hooks`.
exclude: ^tests/released/[0-9a-f]{7}/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: unsupported
        types_or: [python, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        files: ^gmtrack/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: unsupported
        files: ^gmtrack/
        pass_filenames: false
