"""The Monitor page's charts put each value where their own axis labels say."""

from xml.etree import ElementTree

import pytest

from glasstree.formatting import format_number
from glasstree.service.web.time_chart import TimeChart

TIME_LABELS = {10: "ten", 30: "thirty"}


def parse_chart(chart):
    return ElementTree.fromstring(chart.render_svg("A chart", TIME_LABELS))


def find_label(svg, text):
    [label] = [element for element in svg.iter("text") if element.text == text]
    return float(label.get("x")), float(label.get("y")) - 3.5  # The baseline is below the tick.


def list_lines(svg):
    """Return the points of each data line. The axes and the grid are thinner."""
    return [
        [tuple(map(float, point.split(","))) for point in line.get("points").split()]
        for line in svg.iter("polyline")
        if line.get("stroke-width")
    ]


def test_draw_line_aligns_values_with_tick_labels_and_leaves_gaps():
    chart = TimeChart(0, 40, 0.3, format_number)
    chart.draw_line([10, 20, 30, 40], [0, None, 0.3, 0.1])

    svg = parse_chart(chart)

    [first_point], [second_point, _] = list_lines(svg)
    assert first_point == pytest.approx((find_label(svg, "ten")[0], find_label(svg, "0")[1]), abs=0.2)
    assert second_point == pytest.approx((find_label(svg, "thirty")[0], find_label(svg, "0.3")[1]), abs=0.2)


def test_draw_steps_changes_value_at_each_edge_and_clips_earlier_times():
    chart = TimeChart(10, 40, 2, format_number)
    chart.draw_steps([-50, 30, 40], [2, 1])

    svg = parse_chart(chart)

    [[start, before_change, after_change, _]] = list_lines(svg)
    change_x = find_label(svg, "thirty")[0]
    assert start == pytest.approx((find_label(svg, "ten")[0], find_label(svg, "2")[1]), abs=0.2)
    assert before_change == pytest.approx((change_x, find_label(svg, "2")[1]), abs=0.2)
    assert after_change == pytest.approx((change_x, find_label(svg, "1")[1]), abs=0.2)


def test_render_svg_escapes_text_and_accepts_only_zeros():
    chart = TimeChart(0, 40, 0, format_number)
    chart.draw_line([10], [0], label='<a href="x">&')

    svg = ElementTree.fromstring(chart.render_svg('"><b>', TIME_LABELS))

    assert svg.get("aria-label") == '"><b>'
    assert '<a href="x">&' in [element.text for element in svg.iter("text")]
