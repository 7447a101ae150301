from xml.etree import ElementTree

import optimizer


def test_a_drawing_has_a_box_for_every_operand_and_step():
    matrix = optimizer.TensorStats((900, 900), 20_000, "bool")
    plan = optimizer.plan("ij,jk,k->i", matrix, matrix, optimizer.TensorStats((900,), dtype="bool"), semiring="or_and")
    picture = ElementTree.fromstring(plan._repr_svg_())
    assert len(picture.findall("{*}rect")) == 3 + len(plan.steps)
    lines = {text.text for text in picture.findall("{*}text")}
    assert {step.formula for step in plan.steps} | {"x0[i,j]: 900 × 900, sparse"} <= lines
