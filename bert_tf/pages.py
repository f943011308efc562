"""Self-contained HTML pages. Whatever goes into one is escaped."""

from typing import Any

from bert_tf import storage


def write(path: str, template: str, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bert_tf", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with storage.writing(path) as file:
        file.write(environment.get_template(template).render(values).encode(errors="replace"))
