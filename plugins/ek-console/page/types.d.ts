// The JSON that the server gives. Only the fields that the page reads are listed.

export type State = "Ready" | "Running" | "Stopping" | "Exited" | "Quarantined";

/** `view.json` */
export interface View {
  phase: string;
  plugins: Plugin[];
  edges: Edge[];
  edges_left_out: number;
  bottlenecks: string[];
  sentences: string[];
  is_well: boolean;
  has_buttons: boolean;
}

export interface Plugin {
  name: string;
  type_name: string;
  state: State;
  is_observer: boolean;
  is_stuck: boolean;
  instances: number;
  is_keyed: boolean;
  rate: number;
  busy: number;
  waiting: number;
  queued: number;
  fill: number;
  failed: number;
  dropped: number;
  dead: number;
  restarts: number;
}

export interface Edge {
  from: string | null;
  to: string;
  rate: number;
  room: number;
  reply: number;
}

/** `plugins/NAME` */
export interface Details {
  plugin: {
    stats: {
      name: string;
      version: string;
      instances: [State, unknown][];
      routes: Route[];
    };
    capacity: number;
    doing: string[];
    last_failure: { at: { secs_since_epoch: number }; text: string } | null;
  };
  rates: number[];
  history: Point[];
}

export interface Route {
  name: string;
  handled: number;
  failed: number;
  expired: number;
  dropped: number;
  dead: number;
  queued: number;
}

export interface Point {
  at: number;
  rate: number;
  depth: number;
  in_mailbox: number | null;
  in_handler: number | null;
}

/** `log.json` */
export interface Log {
  lines: Item[];
  dead_letters: Item[];
}

export interface Item {
  id: number;
  at: number;
  kind: "Info" | "Warn" | "Error" | "DeadLetter";
  plugin: string;
  text: string;
  count: number;
}
