"""``python -m sklearn_cl`` is ``sklearn-cl``."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="sklearn-cl")
