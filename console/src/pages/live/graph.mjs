// A directed graph of task senders and recipients.

import { createElement, createSvgElement, reconcileChildren } from "../../lib/dom.mjs";
import { formatCount } from "../../lib/format.mjs";
import { getHueClass, getInitial } from "../../ui/display.mjs";

/** @import { AgentPairStatistics } from "./traffic.mjs" */
/** @typedef {{ x: number, y: number }} Point */

const NODE_RADIUS_PX = 20;
const ARC_OFFSET_PX = 22;
const NARROW_WIDTH_PX = 480;
const MAX_RATE_LABELS = 12;
// Candidate label positions as fractions of an arc's length, from its midpoint outwards.
const LABEL_FRACTIONS = [0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74, 0.18, 0.82, 0.1, 0.9];
const reducedMotionQuery = matchMedia("(prefers-reduced-motion: reduce)");

/**
 * Returns the point at `distance` from `start` in the direction of `end`.
 * @param {Point} start
 * @param {Point} end
 * @param {number} distance
 */
function getPointTowards(start, end, distance) {
  const fraction = distance / Math.hypot(end.x - start.x, end.y - start.y);
  return { x: start.x + (end.x - start.x) * fraction, y: start.y + (end.y - start.y) * fraction };
}

/**
 * Computes the arc between two nodes. It curves left, so the two directions of a pair do not overlap.
 * `labelPoints` are candidate label positions on it, in order of preference.
 * @param {Point} from
 * @param {Point} to
 */
function computeArc(from, to) {
  if (from === to) {
    const { x, y } = from;
    return {
      d: `M${x + 17} ${y - 15}C${x + 70} ${y - 35} ${x + 70} ${y + 35} ${x + 23} ${y + 14}`,
      labelPoints: [{ x: x + 58, y }],
    };
  }
  const curvature = (2 * ARC_OFFSET_PX) / Math.hypot(to.x - from.x, to.y - from.y);
  const controlPoint = {
    x: (from.x + to.x) / 2 + (to.y - from.y) * curvature,
    y: (from.y + to.y) / 2 - (to.x - from.x) * curvature,
  };
  const [start, end] = [
    getPointTowards(from, controlPoint, NODE_RADIUS_PX + 4),
    getPointTowards(to, controlPoint, NODE_RADIUS_PX + 11),
  ];
  const labelPoints = LABEL_FRACTIONS.map((fraction) => {
    const interpolateAxis = (/** @type {keyof Point} */ axis) =>
      (1 - fraction) ** 2 * start[axis] +
      2 * fraction * (1 - fraction) * controlPoint[axis] +
      fraction ** 2 * end[axis];
    return { x: interpolateAxis("x"), y: interpolateAxis("y") };
  });
  return { d: `M${start.x} ${start.y}Q${controlPoint.x} ${controlPoint.y} ${end.x} ${end.y}`, labelPoints };
}

/**
 * Positions each rate label so that it overlaps no other arc or label. A label with no such position is omitted.
 * @param {{ key: string, lastMinuteCount: number, labelPoints: Point[] }[]} arcs In descending order of `taskCount`.
 */
function positionRateLabels(arcs) {
  /** @type {(labelPoint: Point, otherPoints: Point[], minDistanceX: number) => boolean} */
  const hasMinDistance = (labelPoint, otherPoints, minDistanceX) =>
    otherPoints.every(({ x, y }) => Math.abs(x - labelPoint.x) > minDistanceX || Math.abs(y - labelPoint.y) > 14);
  /** @type {(Point & { key: string, lastMinuteCount: number })[]} */
  const labels = [];
  for (const { key, lastMinuteCount, labelPoints } of arcs
    .filter((pair) => pair.lastMinuteCount)
    .slice(0, MAX_RATE_LABELS)) {
    const otherArcPoints = arcs.flatMap((otherArc) => (otherArc.key === key ? [] : otherArc.labelPoints));
    const labelPoint = labelPoints
      .slice(0, 7)
      .find((point) => hasMinDistance(point, otherArcPoints, 24) && hasMinDistance(point, labels, 48));
    if (labelPoint) labels.push({ ...labelPoint, key, lastMinuteCount });
  }
  return labels;
}

/**
 * Positions the names with the most tasks on an ellipse, in alphabetical order so that the layout is stable.
 * @param {AgentPairStatistics[]} pairs
 * @param {number} width
 * @param {number} height
 */
function computeLayout(pairs, width, height) {
  const names = [...new Set(pairs.flatMap(({ from, to }) => [from, to]))]
    .slice(0, width < NARROW_WIDTH_PX ? 8 : 12)
    .sort();
  const getPosition = (/** @type {number} */ index) => {
    const angle = (2 * Math.PI * index) / names.length + (names.length === 2 ? Math.PI : -Math.PI / 2);
    const [radiusX, radiusY] = names.length === 1 ? [0, 0] : [Math.min(width / 2 - 48, height * 0.8), height / 2 - 46];
    return {
      x: Math.round(width / 2 + radiusX * Math.cos(angle)),
      y: Math.round(height / 2 + radiusY * Math.sin(angle)),
    };
  };
  return new Map(names.map((name, index) => [name, getPosition(index)]));
}

/** @param {Point & { name: string, isInUpperHalf: boolean, isOnline: boolean, maxNameLength: number }} node */
const renderNode = ({ name, x, y, isInUpperHalf, isOnline, maxNameLength }) =>
  createSvgElement(
    "g.node",
    { class: getHueClass(name), transform: `translate(${x} ${y})` },
    createSvgElement("title", name),
    createSvgElement("circle", { r: NODE_RADIUS_PX }),
    createSvgElement("text.initial", getInitial(name)),
    isOnline && createSvgElement("circle.online", { r: 5, cx: 14, cy: 14 }),
    createSvgElement(
      "text.name",
      { y: isInUpperHalf ? -NODE_RADIUS_PX - 13 : NODE_RADIUS_PX + 15 },
      name.length > maxNameLength ? `${name.slice(0, maxNameLength - 1)}…` : name,
    ),
  );

export function createGraph() {
  const [edges, markers, rateLabels, nodes] = [
    createSvgElement("g"),
    createSvgElement("g"),
    createSvgElement("g"),
    createSvgElement("g"),
  ];
  const arrowheadAttributes = {
    viewBox: "0 0 10 10",
    refX: 3,
    refY: 5,
    markerWidth: 10,
    markerHeight: 10,
    markerUnits: "userSpaceOnUse",
    orient: "auto",
  };
  const arrowheads = ["idle", "busy"].map((id) =>
    createSvgElement(
      "marker",
      { id: `arrowhead-${id}`, ...arrowheadAttributes },
      createSvgElement("path", { d: "M0 0 10 5 0 10z" }),
    ),
  );
  const svgRoot = createSvgElement(
    "svg",
    { role: "img" },
    createSvgElement("defs", arrowheads),
    edges,
    markers,
    rateLabels,
    nodes,
  );
  const element = createElement("div.graph", svgRoot);
  /** @type {Map<string, string>} */
  let paths = new Map();

  /**
   * @param {AgentPairStatistics[]} pairs In descending order of `taskCount`.
   * @param {Set<string>} onlineIds
   * @returns {number} The number of pairs rendered.
   */
  function renderPairs(pairs, onlineIds) {
    const { clientWidth: width, clientHeight: height } = element;
    const positions = computeLayout(width ? pairs : [], width, height);
    const arcs = pairs.flatMap((pair) => {
      const [from, to] = [positions.get(pair.from), positions.get(pair.to)];
      const strokeWidth = 1.25 + Math.round((5 * pair.taskCount) / pairs[0].taskCount) / 2;
      return from && to ? { ...pair, ...computeArc(from, to), strokeWidth, key: `${pair.from} ${pair.to}` } : [];
    });
    paths = new Map(arcs.map(({ key, d }) => [key, d]));
    svgRoot.ariaLabel = `${formatCount(arcs.length, "pair")} exchanging tasks. The table of the busiest pairs has the counts.`;
    reconcileChildren(
      edges,
      arcs,
      ({ key }) => key,
      ({ d, hasWorkingTask, strokeWidth }) =>
        createSvgElement("path.edge", { d, class: hasWorkingTask && "busy", "stroke-width": strokeWidth }),
    );
    reconcileChildren(
      rateLabels,
      positionRateLabels(arcs),
      ({ key }) => key,
      ({ x, y, lastMinuteCount }) => createSvgElement("text.rate", { x, y }, `${lastMinuteCount}/min`),
    );
    const nodeItems = [...positions].map(([name, position]) => ({
      ...position,
      name,
      isInUpperHalf: position.y < height / 2 - 1,
      isOnline: onlineIds.has(name),
      maxNameLength: width < NARROW_WIDTH_PX ? 12 : 16,
    }));
    reconcileChildren(nodes, nodeItems, ({ name }) => name, renderNode);
    return arcs.length;
  }

  /**
   * Animates a marker along the arc of `pair`.
   * @param {{ from: string, to: string }} pair
   */
  function animateTask({ from, to }) {
    const pathData = paths.get(`${from} ${to}`);
    if (!pathData || reducedMotionQuery.matches || document.hidden || markers.children.length > 20) return;
    const marker = createSvgElement("circle.task-marker", { r: 5 });
    marker.style.offsetPath = `path("${pathData}")`;
    markers.append(marker);
    marker.animate({ offsetDistance: ["0%", "100%"] }, { duration: 900, easing: "ease-in-out" }).onfinish = () =>
      marker.remove();
  }

  return { element, renderPairs, animateTask };
}
