/** @file The day selector and the slider over that day's windows, with outage and event markers. */
import { createElement, getElement, renderChildren } from "./dom.js";

const slider = createElement("input", null, { id: "slider", type: "range", ariaLabel: "Window" });
const MIN_MARKER_DISTANCE = 0.012; // of the slider; closer events share a marker, so that none hides another
const MAX_TOOLTIP_EVENTS = 6;
let displayedTimeline = { ends: [] };

/**
 * Insert the slider and attach the event handlers.
 * @param {(endMs: number) => void} onWindowSelect Receives the end of the selected window.
 */
export function initTimeline(onWindowSelect) {
  getElement("slider-track").prepend(slider);
  slider.oninput = () => onWindowSelect(displayedTimeline.ends[slider.value]);
  getElement("day").onchange = ({ target }) => onWindowSelect(displayedTimeline.days[target.value]);
  getElement("events").onclick = ({ target }) => {
    const { ends } = displayedTimeline;
    if (target.value) onWindowSelect(ends.find((end) => end >= Number(target.value)) ?? ends.at(-1));
  };
}

/** Map `timeMs` to a position from 0 to 1 on the slider, where windows are evenly spaced. */
function computeSliderPosition(timeMs) {
  const { ends } = displayedTimeline;
  const nextIndex = ends.findIndex((end) => end >= timeMs);
  if (nextIndex <= 0) return nextIndex ? 1 : 0;
  return (nextIndex - (ends[nextIndex] - timeMs) / (ends[nextIndex] - ends[nextIndex - 1])) / (ends.length - 1);
}

/** Create the marker of `events`, which are near `position` on the slider. Shocks are listed first. */
function createEventMarker([position, events]) {
  const sorted = events.toSorted((first, second) => (second.kind === "shocks") - (first.kind === "shocks"));
  const lines = sorted.slice(0, MAX_TOOLTIP_EVENTS).map(({ text }) => text);
  if (events.length > lines.length) lines.push(`and ${events.length - lines.length} more`);
  const [{ kind, time }] = sorted;
  const marker = createElement("button", null, { className: kind, value: time, ariaLabel: lines.join("\n") });
  marker.style.setProperty("--position", `${100 * position}%`);
  return marker;
}

/** Render a marker at the time at which each of the sorted `events` was detected. */
function renderEventMarkers(events) {
  const markers = [];
  for (const event of events) {
    const position = computeSliderPosition(event.time);
    if (markers.length && position - markers.at(-1)[0] < MIN_MARKER_DISTANCE) markers.at(-1)[1].push(event);
    else markers.push([position, [event]]);
  }
  renderChildren("events", markers, createEventMarker);
}

/**
 * Render the day selector, the slider, its tick labels, the outages and the events.
 * @param {object} timeline See `build_timeline` in timeline.py.
 * @param {number} selectedEndMs The window under the thumb. It may still be loading, so that the
 *   thumb stays where the user dragged it.
 */
export function renderTimeline(timeline, selectedEndMs) {
  displayedTimeline = timeline;
  const { day, days, ends, marks, outages, events } = timeline;
  renderChildren("day", Object.keys(days), (name) => createElement("option", name));
  getElement("day").value = day;
  slider.max = ends.length - 1;
  slider.value = Math.max(ends.findLastIndex((end) => end <= selectedEndMs), 0);
  const ticks = marks.map(([timeMs, label]) => [label, computeSliderPosition(timeMs)]);
  renderChildren("tick-labels", ticks, ([label, left]) => createElement("span", label, { style: `left: ${100 * left}%` }));
  const intervals = outages.map(({ start, end, text }) => [text, computeSliderPosition(start), computeSliderPosition(end)]);
  renderChildren("outages", intervals, ([title, left, right]) => {
    const style = `left: ${100 * left}%; width: ${100 * (right - left)}%`;
    return createElement("span", null, { title, ariaLabel: title, tabIndex: 0, style });
  });
  renderEventMarkers(events);
}
