import { colour, svg } from "./elements.js";

// Indices sit on an ellipse, so any of them, taken in order, are the corners of a convex polygon.
export function drawHypergraph({ accesses, kept }, isSparse) {
  const indices = [...new Set(accesses.flatMap((access) => access.indices))];
  const scale = Math.max(1, indices.length / 9);
  const place = (position) => {
    const angle = (2 * Math.PI * (position - 0.5)) / indices.length - Math.PI / 2;
    return [135 * scale * Math.cos(angle), 88 * scale * Math.sin(angle)];
  };
  const seen = new Map();
  const edges = accesses.map(({ name, indices: held, number }, rank) => {
    const corners = indices.flatMap((index, position) => (held.includes(index) ? [place(position)] : []));
    if (!corners.length) return null;
    const twins = seen.get(`${corners}`) ?? 0;
    seen.set(`${corners}`, twins + 1);
    const radius = 19 + 3 * (rank % 4);
    const [x, y] = [0, 1].map((axis) => corners.reduce((sum, corner) => sum + corner[axis], 0) / corners.length);
    const lift = corners.length === 1 ? (y > 0 ? 1 : -1) * (radius + 10) : 0;
    const style = { fill: colour(number), stroke: colour(number) };
    return [
      svg("path", { class: isSparse(number) ? "edge sparse" : "edge", d: outline(corners, radius), style }),
      svg("text", { x: x + 24 * twins, y: y + lift, style: { fill: colour(number), fontWeight: "bold" } }, name),
    ];
  });
  const vertices = indices.map((index, position) =>
    svg(
      "g",
      { class: kept.includes(index) ? "index kept" : "index", transform: `translate(${place(position)})` },
      svg("circle", { r: 13 }),
      svg("text", {}, index),
    ),
  );
  const viewBox = [-180, -124, 360, 248].map((length) => length * scale).join(" ");
  return svg("svg", { viewBox, role: "img", "aria-label": "Each operand encloses its indices" }, edges, vertices);
}

// The polygon, grown by `radius`: its sides moved outwards, and joined by arcs.
function outline(corners, radius) {
  const sides = corners.length === 1 ? [corners[0], [corners[0][0] + 0.01, corners[0][1]]] : corners;
  const moved = sides.map(([x, y], side) => {
    const [nextX, nextY] = sides[(side + 1) % sides.length];
    const stretch = radius / Math.hypot(nextX - x, nextY - y);
    const [dx, dy] = [(nextY - y) * stretch, (x - nextX) * stretch];
    return [
      [x + dx, y + dy],
      [nextX + dx, nextY + dy],
    ];
  });
  const arcs = moved.map(([, end], side) => `L${end}A${radius} ${radius} 0 0 1 ${moved[(side + 1) % moved.length][0]}`);
  return `M${moved[0][0]}${arcs.join("")}Z`;
}
