// Translate mouse, touch and wheel events into taps, pans and zooms.

const MAX_TAP_DISTANCE = 6; // In screen pixels. A pointer that moves further is dragging.
// The wheel movement that zooms by a factor of e.
const WHEEL_PIXELS_PER_ZOOM = 400;
const WHEEL_LINES_PER_ZOOM = 15;

/** Return the midpoint of the first two `positions` and their distance, which is 0 if there is only one. */
function measurePointers(positions) {
  const [first, second = first] = positions;
  return {
    center: { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2 },
    distance: Math.hypot(first.x - second.x, first.y - second.y),
  };
}

/** Call `onTap(target, position)`, `onPan(deltaX, deltaY)` and `onZoom(factor, center)`, relative to `element`. */
function addGestureListeners(element, { onTap, onPan, onZoom }) {
  const positionByPointerId = new Map();
  let tap = null; // Null once the gesture has become a drag or a pinch.
  const getPosition = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const position = getPosition(event);
    tap = positionByPointerId.size === 0 ? { target: event.target, position } : null;
    positionByPointerId.set(event.pointerId, position);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    if (!positionByPointerId.has(event.pointerId)) return;
    const position = getPosition(event);
    if (tap && measurePointers([tap.position, position]).distance < MAX_TAP_DISTANCE) return;
    tap = null;
    const before = measurePointers(positionByPointerId.values());
    positionByPointerId.set(event.pointerId, position);
    const after = measurePointers(positionByPointerId.values());
    onPan(after.center.x - before.center.x, after.center.y - before.center.y);
    if (before.distance && after.distance) onZoom(after.distance / before.distance, after.center);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    element.addEventListener(type, (event) => {
      positionByPointerId.delete(event.pointerId);
      if (tap && type === "pointerup") onTap(tap.target, tap.position);
      tap = null;
    });
  }
  element.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const deltaPerZoom = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? WHEEL_PIXELS_PER_ZOOM : WHEEL_LINES_PER_ZOOM;
      onZoom(Math.exp(-event.deltaY / deltaPerZoom), getPosition(event));
    },
    { passive: false },
  );
}
