"""A number with its noun, so that no message says "1 trials"."""


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """Returns "1 trial" or "1,200 trials". Give `plural` where an s will not do."""
    shown = f"{number:,}" if isinstance(number, int) else f"{number:,g}"
    return f"{shown} {noun if shown == '1' else plural or noun + 's'}"
