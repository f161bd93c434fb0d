"""Markdown on stdout, a row at a time."""


def heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def marked(text: str, met: bool) -> str:
    return text if met else f"**{text}**"
