// In place of wildcard records for the names of sandboxes' ports.
import dns from "node:dns";

const lookup = dns.lookup;
dns.lookup = (name, ...rest) => lookup(/\.(test|localhost)$/.test(name) ? "127.0.0.1" : name, ...rest);
