// Calls `begin` with the point between two fingers, and then what that returned with how far they have spread.
function onPinch(element, begin) {
  let follow = null;
  const gap = ([a, b]) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
  const middle = ([a, b]) => (a.clientX + b.clientX) / 2 - element.getBoundingClientRect().left;
  const start = ({ touches }) => {
    follow = null;
    if (touches.length !== 2) return;
    const [first, zoom] = [gap(touches), begin(middle(touches))];
    follow = (now) => zoom(gap(now) / first, middle(now));
  };
  const move = (event) => {
    if (!follow || event.touches.length !== 2) return;
    if (event.cancelable) event.preventDefault(); // Or the browser would zoom the whole page.
    follow(event.touches);
  };
  element.addEventListener("touchstart", start, { passive: true });
  element.addEventListener("touchmove", move, { passive: false });
}

const clamped = (value, least, most) => Math.min(Math.max(value, least), most);
