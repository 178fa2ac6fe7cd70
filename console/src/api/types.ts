/** The parts of the HTTP API's replies that the console reads. /openapi.json has them whole. */

export interface Page<Item> {
  items: Item[];
  next: string | null;
}

export interface Spec {
  name: string;
  cpu_millis: number;
  memory: number;
  pids: number;
  disk: number;
  in_memory: boolean;
  command_timeout_ms: number;
  lifetime_ms: number;
  max_lifetime_ms: number;
  idle_timeout_ms: number;
  retention_ms: number;
  max_transfer: number;
  warm: number;
}

export interface Environment {
  name: string;
  user: string;
  workdir: string;
  image: string;
  writable_root: boolean;
}

export const STATES = ["running", "paused", "stopped", "expired", "lost"] as const;
export type State = (typeof STATES)[number];

export interface Sandbox {
  id: string;
  state: State;
  tenant: string;
  shared: string;
  agent: string;
  attached: string[];
  template: string;
  spec: Spec;
  environment: Environment;
  variables: string[];
  mounts: string[];
  skills: string[];
  workspaces: { name: string }[];
  snapshot: string;
  labels: Record<string, string>;
  created: string;
  expires: string | null;
  kept_until: string | null;
  pauses: string | null;
  commands: number;
  app_port: number;
}

export interface Exit {
  reason: string;
  exit_code: number;
  wall_us: number;
  cpu_us: number;
}

export interface Command {
  id: string;
  argv: string[];
  background: boolean;
  agent: string;
  started: string;
  exit: Exit | null;
  app: boolean;
}

export interface Entry {
  path: string;
  name: string;
  type: "file" | "folder" | "link" | "other";
  size: number;
  modified: string;
  link_target: string;
  raw_path: string;
}

export interface NetworkRules {
  allow: string[];
  deny: string[];
  allow_cidrs: string[];
  deny_cidrs: string[];
  except_cidrs: string[];
  host_ports: number[];
}

export interface Usage {
  run_us: number;
  cpu_us: number;
  memory: number;
  peak_memory: number;
  disk: number;
  sent: number;
  received: number;
  since: string | null;
}

export interface UsageLine {
  tenant: string;
  sandbox: string;
  usage: Usage;
  stored: number;
  time: string | null;
}

export interface AuditRecord {
  id: string;
  time: string;
  tenant: string;
  sandbox: string;
  agent: string;
  operation: string;
  outcome: string;
  program: string;
  arguments: string[];
  exit_code: number;
  path: string;
  destination: string;
  url: string;
  template: string;
  snapshot: string;
  credential: string;
  subject: string;
  reason: string;
  count: number;
  usage: Usage | null;
}

export interface Approval {
  id: string;
  tenant: string;
  sandbox: string;
  agent: string;
  tool: string;
  operation: string;
  template: string;
  rule: number;
  asked: string;
  expires: string;
  exec: { argv: string[]; variables: string[]; directory: string; background: boolean } | null;
  variables: string[];
  size: number;
  content: string;
}

export interface Template {
  name: string;
  description: string;
  spec: string;
  environment: string;
  variables: { name: string; value: string; configurable: boolean }[];
  app: { port: number } | null;
  tools: unknown[];
}

export interface TemplateSummary {
  template: Template;
  tenant: string;
}

export interface Stored {
  id: string;
  name: string;
  tenant: string;
  created: string;
  sandbox: string;
  template: string;
  size: number;
  used_by: string;
}

export interface Credential {
  name: string;
  tenant: string;
  endpoint: string;
  region: string;
  changed: string;
}

export interface Token {
  id: string;
  tenant: string;
  role: "agent" | "approver" | "admin" | "link" | "monitor";
  sandbox: string;
  note: string;
  created: string;
  expires: string | null;
  secret: string;
  sign_in: boolean;
}

export interface Link {
  url: string;
}

export interface Host {
  name: string;
  version: string;
  kernel: string;
  started: string;
  cpus: number;
  load_millis: number;
  memory: number;
  memory_available: number;
  disk: number;
  disk_available: number;
  max_sandboxes: number;
}

export interface Tenant extends Record<State, number> {
  tenant: string;
  cpu_millis: number;
  memory: number;
  disk: number;
  max_sandboxes: number;
  max_disk: number;
}

export interface Grant {
  name: string;
  uids: number[];
  gids: number[];
  specs: string[];
  environments: string[];
  templates: string[];
  host_folders: string[];
  skills: string[];
  max_sandboxes: number;
  max_disk: number;
}

export interface Policy {
  specs: { spec: Spec; network: NetworkRules | null; bandwidth: number }[];
  environments: Environment[];
  tenants: Grant[];
  local_tenants: boolean;
}
