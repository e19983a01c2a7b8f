// Outlines and badges that are visible on any image and keep their size at any zoom.

/** @param {Path2D} path */
export function drawOutline(context, camera, path) {
  Object.assign(context, { strokeStyle: "#000", lineCap: "round", lineWidth: 3 / camera.scale }).stroke(path);
  Object.assign(context, { strokeStyle: "#fff", lineWidth: 1 / camera.scale }).stroke(path);
}

export function drawPolyline(context, camera, points) {
  const path = new Path2D();
  for (const [x, y] of points) path.lineTo(x, y);
  drawOutline(context, camera, path);
}

export function drawBox(context, camera, [top, left, bottom, right], margin = 0) {
  const path = new Path2D();
  path.rect(left - margin, top - margin, right - left + 2 * margin, bottom - top + 2 * margin);
  drawOutline(context, camera, path);
}

export function drawCircle(context, camera, centre, radius) {
  const path = new Path2D();
  path.arc(centre[0], centre[1], radius, 0, 2 * Math.PI);
  drawOutline(context, camera, path);
}

export function drawBadge(context, camera, point, text, isHighlighted, radius = 11) {
  const [background, foreground] = isHighlighted ? ["#fff", "#1b1d20"] : ["#1b1d20", "#fff"];
  context.save();
  context.translate(...point);
  context.scale(1 / camera.scale, 1 / camera.scale);
  context.beginPath();
  context.arc(0, 0, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: background, strokeStyle: foreground, lineWidth: 1 }).fill();
  context.stroke();
  Object.assign(context, { fillStyle: foreground, font: "600 12px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  context.fillText(text, 0, 1);
  context.restore();
}
