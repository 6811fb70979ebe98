"""The ``glasstree export`` command."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import glasstree  # Imports each exporter on first use.
from glasstree.cli.common_options import ModelPathArgument, reject_unused_options
from glasstree.cli.output import check_output_paths, write_output

ExportFormat = Literal["sql", "python", "onnx", "pmml", "dot"]

_FORMAT_BY_SUFFIX: dict[str, ExportFormat] = {
    ".sql": "sql",
    ".py": "python",
    ".onnx": "onnx",
    ".pmml": "pmml",
    ".dot": "dot",
}


def run_export_command(
    model_path: ModelPathArgument,
    *,
    export_format: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: inferred from the extension of --out.")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write the export to this file.")
    ] = None,
    dialect: Annotated[
        Literal["sqlite", "duckdb", "postgresql", "mysql", "spark"] | None,
        typer.Option("--dialect", help="The SQL dialect. Default: sqlite."),
    ] = None,
    table_name: Annotated[
        str | None,
        typer.Option("--table", metavar="NAME", help="The table that the SQL query reads. Default: data."),
    ] = None,
    schema_name: Annotated[
        str | None, typer.Option("--schema", metavar="NAME", help="The database schema of --table.")
    ] = None,
    kept_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--keep", metavar="COLUMN", help="Also select this column in the SQL query. Repeatable."
        ),
    ] = None,
    include_rule: Annotated[
        bool, typer.Option("--rule", help="Also select each row's rule number in the SQL query.")
    ] = False,
) -> None:
    """Export a model as SQL, Python, ONNX, PMML or DOT."""
    check_output_paths(output_path, input_paths=[model_path])
    if export_format is None and output_path:
        export_format = _FORMAT_BY_SUFFIX.get(output_path.suffix.lower())
    if export_format is None:
        raise typer.BadParameter(f"Choose a --format: {', '.join(_FORMAT_BY_SUFFIX.values())}.")
    if export_format != "sql":
        reject_unused_options(
            "requires --format sql",
            {
                "--dialect": dialect,
                "--table": table_name,
                "--schema": schema_name,
                "--keep": kept_columns,
                "--rule": include_rule or None,
            },
        )
    if export_format == "onnx" and not output_path and sys.stdout.isatty():
        raise typer.BadParameter("ONNX is a binary format. Write it to a file with --out.")

    model = glasstree.load(model_path)
    content: str | bytes
    match export_format:
        case "sql":
            qualified_name = ["data" if table_name is None else table_name]
            if schema_name is not None:
                qualified_name.insert(0, schema_name)
            content = glasstree.export_sql(
                model, dialect or "sqlite", qualified_name, keep=kept_columns or (), rule=include_rule
            )
        case "python":
            content = glasstree.export_python(model)
        case "onnx":
            content = glasstree.export_onnx(model)
        case "pmml":
            content = glasstree.export_pmml(model)
        case "dot":
            content = glasstree.export_graphviz(model)
    write_output(content, output_path)
