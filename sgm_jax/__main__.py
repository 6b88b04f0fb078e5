"""`python -m sgm_jax` is `sgm-jax`."""

from sgm_jax.cli import main

if __name__ == "__main__":
    main()
