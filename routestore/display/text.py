"""Text for people to read."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """A share that is neither 0 nor 1 is never rounded to 0% or 100%."""
    if 0 < share < 1:
        share = min(max(share, 0.01), 0.99)
    return f"{share:.0%}"


def printable(text: str) -> str:
    """Names and messages come from other people's files and programs, and must not control the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
