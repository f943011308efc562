"""Self-contained HTML pages. Whatever goes into one is escaped."""

from typing import Any

from bert_tf import storage


def write(path: str, template: str, **values: Any) -> None:
    with storage.writing(path) as file:
        file.write(render(template, **values))


def render(template: str, **values: Any) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bert_tf", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values).encode(errors="replace")
