import { render } from "preact";
import { App } from "./app";
import { startSession } from "./session";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/parts.css";
import "./styles/sandbox.css";

startSession();
render(<App />, document.body);
