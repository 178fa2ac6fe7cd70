const SHAPES = {
  box: "M12 3 4 7v10l8 4 8-4V7zM4 7l8 4 8-4M12 11v10",
  check: "M4 5h16v14H4zM8.5 12l2.5 2.5 4.5-5",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  layout: "M4 4h16v16H4zM4 9h16M10 9v11",
  layers: "m12 4 9 5-9 5-9-5zM3 14l9 5 9-5",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  key: "M11 13a4 4 0 1 0 0 .01M10 10l9-6M16 6l2 3",
  bars: "M5 20v-7M12 20V4M19 20V9",
  server: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  shield: "M12 3 5 6v6c0 4 3 7.5 7 9 4-1.5 7-5 7-9V6z",
  folder: "M3 6h7l2 2h9v11H3z",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  link: "M6 18v-5a4 4 0 0 1 4-4h9M15 5l4 4-4 4",
  other: "M5 5h14v14H5z",
  menu: "M4 7h16M4 12h16M4 17h16",
};

export type Shape = keyof typeof SHAPES;

export function Icon({ shape }: { shape: Shape }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={SHAPES[shape]} />
    </svg>
  );
}
