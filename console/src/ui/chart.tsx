/** A chart over time, on uPlot. */
import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";

/* These suit both a light and a dark page. */
const COLORS = ["#14a394", "#d9822b"];
const AXIS = { stroke: "#808a94", font: "11px system-ui, sans-serif", ticks: { show: false } };
const GRID = { stroke: "#808a9426", width: 1 };
const HEIGHT = 140;
const LEAST_SPAN_S = 60;

interface Props {
  title: string;
  /** Seconds since 1970. */
  times: number[];
  series: Record<string, number[]>;
  show: (value: number) => string;
  /** The scale is never smaller. */
  floor: number;
  limit?: number;
}

function clock(seconds: number): string {
  return new Date(seconds * 1000).toLocaleTimeString(undefined, { hourCycle: "h23" });
}

function span(times: ArrayLike<number> = []): [number, number] {
  const last = times[times.length - 1] ?? Date.now() / 1000;

  return [Math.min(times[0] ?? last, last - LEAST_SPAN_S), last];
}

function options({ series, show, floor }: Props): uPlot.Options {
  const top = (most: number) => floor * 2 ** Math.ceil(Math.log2(Math.max(most / floor, 1)));

  return {
    width: 0,
    height: HEIGHT,
    padding: [10, 24, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { range: ({ data: [times] }) => span(times) },
      y: { range: (_, __, most) => [0, top(most * 1.02)] },
    },
    axes: [
      {
        ...AXIS,
        grid: { show: false },
        size: 26,
        gap: 9,
        space: 90,
        values: (_, at) => at.map(clock),
      },
      {
        ...AXIS,
        grid: GRID,
        size: 68,
        splits: (_, __, ___, most) => [0, most / 2, most],
        values: (_, at) => at.map(show),
      },
    ],
    series: [
      { label: "Time", value: (_, at) => (at === null ? "" : clock(at)) },
      ...Object.keys(series).map((label, i): uPlot.Series => ({
        label,
        stroke: COLORS[i],
        fill: `${COLORS[i]}22`,
        width: 2,
        points: { show: false },
        value: (_, value) => (value === null ? "" : show(value)),
      })),
    ],
  };
}

export function Chart(props: Props) {
  const { title, times, series, show, limit } = props;
  const frame = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const latest = Object.values(series).map((values) => show(values.at(-1) ?? 0));

  useEffect(() => {
    const made = (plot.current = new uPlot(options(props), [], frame.current!));
    const sizes = new ResizeObserver(([seen]) =>
      made.setSize({ width: seen!.contentRect.width, height: HEIGHT }),
    );

    sizes.observe(frame.current!);
    return () => (sizes.disconnect(), made.destroy());
  }, []);
  useEffect(() => plot.current?.setData([times, ...Object.values(series)]), [times, series]);
  return (
    <figure class="card chart">
      <figcaption>
        <h2>{title}</h2>
        <strong>
          {latest.join(", ")} {limit ? <small>of {show(limit)}</small> : null}
        </strong>
      </figcaption>
      <div ref={frame} aria-hidden="true" />
    </figure>
  );
}
