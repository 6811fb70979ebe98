"""Every released command, flag, Python name, parameter and attribute still exists."""

import glasstree
from tests.released import interface
from tests.released.comparison import find_differences
from tests.released.golden_files import read_json

# Deliberate changes, which the changelog lists with their upgrade steps.
CHANGED_DEFAULTS = {("AutoTreeClassifier", "rule"): "'penalized'"}
# These now arrive in ``**params``, as in GridSearchCV. tests/estimators/test_search.py passes both.
VARIADIC_KEYWORDS = {"TreeSearchCV.fit": {"groups", "sample_weight"}}


def find_signature_differences(actual, released, name):
    """Describe each way in which a call that the ``released`` parameters accepted could now fail."""
    differences = [
        f"{name}({parameter}) is new and has no default"
        for parameter, description in actual.items()
        if parameter not in released and "default" not in description
    ]
    # A keyword-only parameter may become positional, so only a released position is compared.
    expected = {
        parameter: {key: value for key, value in description.items() if value is not None}
        for parameter, description in released.items()
        if parameter not in VARIADIC_KEYWORDS.get(name, ())
    }
    for (function_name, parameter), default in CHANGED_DEFAULTS.items():
        if name.rpartition(".")[2] == function_name:
            expected[parameter]["default"] = default
    return differences + find_differences(actual, expected, path=name)


def test_help_lists_released_commands_flags_and_choices(release):
    released_commands = read_json(release / "commands.json")
    assert released_commands.keys() <= {"", *interface.list_commands()}  # "" holds the program's own flags.

    differences = []
    for command, released_flags in released_commands.items():
        flags = interface.describe_flags(*command.split())
        differences += find_differences(flags, released_flags, {"choices"}, path=command)
        for flag in released_flags.keys() & flags.keys():
            # Without a list of choices in the help, the flag takes free text.
            if flags[flag]["choices"] and not {*released_flags[flag]["choices"]} <= {*flags[flag]["choices"]}:
                differences.append(f"{command} {flag} lost a choice")
    assert differences == []


def test_released_names_import_with_compatible_signatures(release):
    differences = []
    for qualified_name, released_parameters in read_json(release / "python_api.json")["names"].items():
        function = interface.import_name(qualified_name)
        if released_parameters:
            parameters = interface.describe_parameters(function)
            differences += find_signature_differences(parameters, released_parameters, qualified_name)
    assert differences == []


def test_returned_objects_keep_released_attributes_and_methods(release):
    instances = interface.build_documented_objects()

    differences = []
    for object_name, attributes in read_json(release / "python_api.json")["objects"].items():
        instance = instances[object_name]
        for attribute, released_parameters in attributes.items():
            name = f"{object_name}.{attribute}"
            if hasattr(instance, attribute):
                parameters = interface.describe_attribute(instance, attribute)
                differences += find_signature_differences(parameters, released_parameters, name)
            else:
                differences.append(f"{name} is missing")
    assert differences == []


def test_input_error_is_value_error():
    assert issubclass(glasstree.InputError, ValueError)
