"""`python -m nightrender`, which is also how torchrun starts it."""

from nightrender.cli import main

main()
