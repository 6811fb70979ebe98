"""The text of the explorer page. Its template and scripts contain no sentence of their own."""

from glasstree.translation import translate


def build_messages() -> dict[str, str]:
    """Return each message by its key. ``formatMessage`` in formatting.js fills in the ``{placeholders}``."""
    return {
        "pageTitle": translate("Decision tree for {target}"),
        "viewControls": translate("View"),
        "decreaseDepth": translate("Decrease depth"),
        "increaseDepth": translate("Increase depth"),
        "expandAll": translate("Expand all"),
        "zoomOut": translate("Zoom out"),
        "zoomIn": translate("Zoom in"),
        "zoomToFit": translate("Fit"),
        "canvasLabel": translate("The tree. Arrow keys pan, or move between nodes; plus and minus zoom."),
        "instructions": translate(
            "Click a node to collapse or expand it. Drag to pan; scroll or pinch to zoom."
        ),
        "visibleLeaves": translate("{visible} of {total} leaves are visible."),
        "needsJavaScript": translate("This page needs JavaScript."),
        "search": translate("Find a feature, category or rule"),
        "matchCount": translate("Matches: {count}. Press Enter for the next one."),
        "noMatches": translate("Nothing in this tree matches."),
        "featureMatch": translate("{feature} (node {path})"),
        "categoryMatch": translate("{feature} = {category} (node {path})"),
        "ruleMatch": translate("Rule {number}: {prediction}"),
        "selectedSplit": translate("Node {path}: {feature}"),
        "traceRecord": translate("Trace a record"),
        "showPath": translate("Show its path"),
        "clear": translate("Clear"),
        "missingChoice": translate("(missing)"),
        "unseenChoice": translate("(unseen)"),
        "missingPlaceholder": translate("missing"),
        "invalidNumber": translate("{name} must be a number such as 1234.5, or empty."),
        "invalidDatetime": translate("{name} must be a datetime such as {example}, or empty."),
        "softStep": translate("{condition} (near a soft threshold: both branches are used)"),
        "surrogateStep": translate("{feature} is missing or unseen: the surrogate {surrogate} is used"),
        "fractionalStep": translate("{feature} is missing or unseen: all branches are used"),
        "missingBranchStep": translate(
            "{feature} is missing or unseen: the branch for missing values is used"
        ),
        "rule": translate("Rule {number}"),
        "rules": translate("Rules {rules}. The path to the first:"),
        "shortenedList": translate("{items} and {count} more"),
        "partCaption": translate("Part {number} of {count}"),
        "continuedInPart": translate("see part {number}"),
    }
