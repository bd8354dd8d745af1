// Own and total error along the graph. The axis is in powers of ten, with a floor for 0 and a ceiling for infinity.
const RING = 7;
const isRinged = (node) => node.finding && "own" in node;

function drawChart(holder) {
  const charted = nodes.filter((node) => !node.inner || isMeasured(node));
  const errors = charted.flatMap((node) => [node.own, node.total]);
  const powers = [data.tolerance, ...errors].filter((error) => error > 0 && error < UNBOUNDED).map(Math.log10);
  const hasZero = errors.includes(0);
  const hasInfinity = errors.some((error) => error >= UNBOUNDED);
  const least = Math.max(Math.floor(Math.min(...powers, 0)), -10);
  const floor = least - hasZero;
  const ceiling = Math.max(Math.ceil(Math.max(...powers, least)), least + 1) + hasInfinity;
  const height = (error) =>
    error === undefined ? null : error === 0 ? floor : error >= UNBOUNDED ? ceiling : Math.max(Math.log10(error), least);
  const tick = (power) => {
    if (power === floor && hasZero) return "0";
    if (power === ceiling && hasInfinity) return "\u221e";
    return Math.abs(power) <= 3 ? String(Number(`1e${power}`)) : `1e${power}`;
  };
  const ticks = [];
  const stride = Math.ceil((ceiling - floor + 1) / 9);
  for (let power = floor; power <= ceiling; power += stride) ticks.push(power);
  if (hasInfinity) ticks[ticks.length - 1] = ceiling;

  const colour = (name) => () => getComputedStyle(holder).getPropertyValue(`--${name}`).trim();
  const axis = { stroke: colour("dim"), grid: { show: false }, ticks: { show: false }, font: "12px system-ui, sans-serif" };
  const pointed = document.getElementById("pointed");
  const hint = pointed.textContent;
  const size = () => ({ width: holder.clientWidth, height: 270 });
  const last = Math.max(charted.at(-1)?.at ?? 1, 2);
  // The nearest dot, and not the nearest column: in a dense chart, a ring is many nodes wide.
  const nodeNear = (plot, left, top) => {
    if (left < 0) return undefined;
    const distance = (node) => {
      const y = isMeasured(node) ? plot.valToPos(height(node.own ?? node.total), "y") : plot.over.clientHeight;
      return Math.hypot(plot.valToPos(node.at, "x") - left, y - top);
    };
    const within = (pool, reach) => pool.filter((node) => distance(node) <= reach).sort((a, b) => distance(a) - distance(b))[0];
    return within(charted.filter(isRinged), RING + 3) ?? within(charted, 2 * RING) ?? charted[plot.posToIdx(left)];
  };
  const withRoom = (_, from, to) => {
    const room = ((to - from || 1) * (RING + 5)) / Math.max(holder.clientWidth - 100, 100);
    return [(from ?? 1) - room, (to ?? last) + room];
  };
  const margin = 0.07 * (ceiling - floor);
  const chart = new uPlot(
    {
      ...size(),
      padding: [26, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      scales: {
        x: { time: false, range: withRoom },
        y: { range: [floor - 1.5 * margin, ceiling + margin] },
      },
      axes: [
        { ...axis, size: 26, label: "nodes, in running order", labelSize: 18, labelFont: axis.font, incrs: wholeSteps() },
        { ...axis, size: 52, splits: () => ticks, values: () => ticks.map(tick), grid: { stroke: colour("line"), width: 0.5 } },
      ],
      series: [
        {},
        { stroke: colour("blue"), width: 1, dash: [2, 4], spanGaps: true, points: { show: false } },
        { stroke: colour("blue"), width: 2, points: { show: true, size: 2, width: 0, fill: colour("blue") } },
        {
          stroke: colour("own"),
          paths: () => null,
          points: { show: true, size: charted.length > 150 ? 4 : 7, width: 0, fill: colour("own") },
        },
      ],
      hooks: {
        drawAxes: [(plot) => markFindings(plot, colour), (plot) => markUnmeasured(plot, charted, colour)],
        draw: [(plot) => markTolerance(plot, height(data.tolerance), colour), (plot) => ringFindings(plot, height, colour)],
        setCursor: [
          (plot) => {
            const node = nodeNear(plot, plot.cursor.left, plot.cursor.top);
            pointed.textContent = node
              ? `${node.op} ${shortened(node.name, 60)}: ${isMeasured(node) ? `own ${errorText(node.own)}, total ${errorText(node.total)}` : errorText(undefined)}`
              : hint;
          },
        ],
      },
    },
    [charted.map((node) => node.at), ...["total", "total", "own"].map((key) => charted.map((node) => height(node[key])))],
    holder,
  );

  let pressedAt = null;
  chart.over.addEventListener("pointerdown", (event) => (pressedAt = event.clientX));
  chart.over.addEventListener("click", (event) => {
    const { left, top } = chart.over.getBoundingClientRect();
    const node = nodeNear(chart, event.clientX - left, event.clientY - top);
    if (node && Math.abs(event.clientX - pressedAt) < 4) openNode(node, holder);
  });
  onPinch(chart.over, (start) => {
    const { min, max } = chart.scales.x;
    const held = chart.posToVal(start, "x");
    return (spread, now) => {
      const span = clamped((max - min) / spread, Math.min(2, last - 1), last - 1);
      const from = clamped(held - (span * now) / chart.over.clientWidth, 1, last - span);
      chart.setScale("x", { min: from, max: from + span });
    };
  });
  // A click opens a node, so a double click cannot be the way back from a zoom.
  const whole = html("button", { class: "link", hidden: "", click: () => chart.setData(chart.data) }, "Zoom out");
  holder.parentElement.querySelector(".legend").append(whole);
  (chart.hooks.setScale ??= []).push(() => (whole.hidden = chart.series[0].idxs[1] - chart.series[0].idxs[0] + 1 >= charted.length));
  addEventListener("resize", () => chart.setSize(size()));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.redraw());
}

function wholeSteps() {
  return [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((power) => [power, 2 * power, 5 * power]);
}

function markTolerance(plot, power, colour) {
  const { ctx, bbox } = plot;
  const y = plot.valToPos(power, "y", true);
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = colour("text")();
  ctx.lineWidth = uPlot.pxRatio;
  ctx.setLineDash([5 * uPlot.pxRatio, 4 * uPlot.pxRatio]);
  ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
  Object.assign(ctx, { font: `${12 * uPlot.pxRatio}px system-ui, sans-serif`, textAlign: "left", textBaseline: "bottom" });
  const label = ["tolerance", bbox.left + 4 * uPlot.pxRatio, y - 3 * uPlot.pxRatio];
  ctx.setLineDash([]);
  Object.assign(ctx, { strokeStyle: colour("page")(), lineWidth: 4 * uPlot.pxRatio, lineJoin: "round" });
  ctx.strokeText(...label);
  ctx.fillText(...label);
  ctx.restore();
}

function markUnmeasured(plot, charted, colour) {
  const { ctx, bbox } = plot;
  const unit = uPlot.pxRatio;
  ctx.save();
  ctx.fillStyle = colour("dim")();
  for (const x of charted.filter((node) => !isMeasured(node)).map((node) => plot.valToPos(node.at, "x", true))) {
    if (x >= bbox.left && x <= bbox.left + bbox.width) ctx.fillRect(x - unit / 2, bbox.top + bbox.height - 7 * unit, unit, 7 * unit);
  }
  ctx.restore();
}

// Among hundreds of dots, the one that matters is easily missed.
function ringFindings(plot, height, colour) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.lineWidth = 2 * uPlot.pxRatio;
  for (const node of nodes.filter(isRinged)) {
    const x = plot.valToPos(node.at, "x", true);
    if (x < bbox.left || x > bbox.left + bbox.width) continue;
    ctx.strokeStyle = colour(node.finding.fault ? "red" : "amber")();
    ctx.beginPath();
    ctx.arc(x, plot.valToPos(height(node.own), "y", true), RING * uPlot.pxRatio, 0, 2 * Math.PI);
    ctx.stroke();
  }
  ctx.restore();
}

function markFindings(plot, colour) {
  const { ctx, bbox } = plot;
  const unit = uPlot.pxRatio;
  const xOf = (row) => plot.valToPos(nodes[row].at, "x", true);
  const visible = (x) => x >= bbox.left && x <= bbox.left + bbox.width;
  let free = bbox.left;
  ctx.save();
  Object.assign(ctx, { font: `600 ${13 * unit}px system-ui, sans-serif`, textAlign: "left", textBaseline: "bottom" });
  for (const finding of data.findings) {
    ctx.fillStyle = colour(finding.fault ? "red" : "amber")();
    if (finding.kind === "drift") {
      ctx.fillText("drift: small errors add up", bbox.left, bbox.top - 5 * unit);
      continue;
    }
    ctx.globalAlpha = 0.3;
    const marks = [...new Set([...finding.rows, ...finding.sites])].map(xOf).filter(visible);
    for (const x of marks) ctx.fillRect(x - 3 * unit, bbox.top, 6 * unit, bbox.height);
    ctx.globalAlpha = 1;
    if (!finding.rows.length || !visible(xOf(finding.rows.at(-1)))) continue;
    const last = nodes[finding.rows.at(-1)];
    const label = `${finding.kind === "operator" ? "fault" : finding.kind} at ${shortened(last.op, 24)}`;
    const width = ctx.measureText(label).width;
    const x = xOf(finding.rows.at(-1));
    const left = Math.max(free, Math.min(x - width / 2, bbox.left + bbox.width - width));
    if (left > x || left + width > bbox.left + bbox.width + 1) continue; // It would not be over its mark.
    ctx.fillText(label, left, bbox.top - 5 * unit);
    free = left + width + 8 * unit;
  }
  ctx.restore();
}
