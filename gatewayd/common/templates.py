"""The Jinja set-up of every HTML page."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def create_environment(package: str, directory: str) -> Environment:
    """Loads templates from `directory` inside `package`, and escapes every value."""
    return Environment(
        loader=PackageLoader(package, directory),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
