"""Where a recipe's file is."""

from pathlib import Path

SHIPPED = Path(__file__).with_name("shipped")


def shipped_recipes() -> list[Path]:
    return sorted(SHIPPED.glob("*.toml"))


def recipe_path(target: str) -> Path | None:
    """The file of that name, or else one of ours. None if the target is no recipe."""
    name = target.partition("==")[0].strip()
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    return (
        None if not name.lower().endswith(".toml") else path if path.exists() or path.name != name else SHIPPED / name
    )
