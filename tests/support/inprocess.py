"""The `routewarden` command, without the cost of a new interpreter."""

from unittest.mock import patch

from routewarden import cli


def main(arguments):
    with patch("sys.argv", ["routewarden", *arguments]):
        return cli.main()
