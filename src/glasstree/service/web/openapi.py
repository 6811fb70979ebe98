"""The OpenAPI document, with component names that do not depend on Python class names."""

from importlib.metadata import version
from typing import Any

from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from glasstree.service.web.parameters import HttpRequest

_REFERENCE_PREFIX = "#/components/schemas/"


def build_openapi_config() -> OpenAPIConfig:
    return OpenAPIConfig(
        title="glasstree",
        version=version("glasstree"),
        path="/openapi.json",
        render_plugins=[_StableNameRenderPlugin()],
        use_handler_docstrings=True,
        components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
        security=[{"token": []}],
    )


class _StableNameRenderPlugin(JsonRenderPlugin):
    """Renames each component schema to its title.

    Litestar takes a schema's title from the Struct's ``__schema_name__``, but its component name from the
    class name. Generated clients name their classes after the components.
    """

    def render(self, request: HttpRequest, openapi_schema: dict[str, Any]) -> bytes:
        schemas = openapi_schema["components"]["schemas"]
        title_by_name = {name: schema["title"] for name, schema in schemas.items()}
        document = _rename_references(openapi_schema, title_by_name)
        components = document["components"]
        components["schemas"] = {
            title_by_name[name]: components["schemas"][name]
            for name in sorted(schemas, key=title_by_name.__getitem__)
        }
        return super().render(request, document)


def _rename_references(json_value: Any, new_names: dict[str, str]) -> Any:
    """Return a deep copy of ``json_value`` in which each ``$ref`` points to its name in ``new_names``."""
    if isinstance(json_value, list):
        return [_rename_references(item, new_names) for item in json_value]
    if not isinstance(json_value, dict):
        return json_value
    renamed = {key: _rename_references(item, new_names) for key, item in json_value.items()}
    if "$ref" in renamed:
        old_name = renamed["$ref"].removeprefix(_REFERENCE_PREFIX)
        renamed["$ref"] = _REFERENCE_PREFIX + new_names[old_name]
    return renamed
