"""The `sgm-jax` command."""

from sgm_jax.cli.commands import main

__all__ = ["main"]
