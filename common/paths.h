/* Where things are on the host. Fixed when Cubby is built: no caller can redirect them. */
#pragma once

#include "config.h" /* CUBBY_VERSION and LIBEXEC_DIR, from the Makefile. */

#define LAUNCHER_PATH LIBEXEC_DIR "/cubby-launcher"
/* Its name for any request but a one-shot create, on which it would start before reading it. */
#define UNHURRIED_LAUNCHER "cubby-keeper"
#define INIT_PATH LIBEXEC_DIR "/cubby-init"
#define FILES_PATH LIBEXEC_DIR "/cubby-files"
#define EGRESS_PATH LIBEXEC_DIR "/cubby-egress"
#define FETCH_PATH LIBEXEC_DIR "/cubby-fetch"
#define BUCKET_PATH LIBEXEC_DIR "/cubby-bucket"
#define GATEWAY_PATH LIBEXEC_DIR "/cubby-gateway"
#define IMAGE_PATH LIBEXEC_DIR "/cubby-image"
#define COMPILER_PATH LIBEXEC_DIR "/cubby-policy"

#define POLICY_DIR "/etc/cubby"
#define POLICY_SOURCE_PATH POLICY_DIR "/policy.yaml"
#define POLICY_PATH POLICY_DIR "/policy.compiled"

/* Root's alone. Each holds one file per sandbox, named by its id; AUDIT_DIR, per tenant. */
#define STATE_DIR "/var/lib/cubby/launcher"
#define RECORDS_DIR STATE_DIR "/records"
#define VOLUMES_DIR STATE_DIR "/volumes"
#define AUDIT_DIR STATE_DIR "/audit"
#define LASTING_DIR STATE_DIR "/lasting"     /* The records of sandboxes that cubbyd holds. */
#define REVISIONS_DIR STATE_DIR "/revisions" /* The compiled policies that those name. */
#define KEEPERS_DIR "/run/cubby-keepers"
#define STORED_DIR STATE_DIR "/stored" /* TENANT/snapshot.ID and TENANT/workspace.NAME */

/*
 * Names change and ids go only under the lock on RECORDS_DIR, and a layer stays while an id has it.
 * Names and ids are links to the same Images.
 */
#define IMAGES_DIR STATE_DIR "/images"
#define IMAGE_DRAFTS_DIR STATE_DIR "/images/drafts" /* A folder for each import under way. */
#define IMAGE_NAMES_DIR STATE_DIR "/images/names"
#define IMAGE_IDS_DIR STATE_DIR "/images/ids"
#define LAYERS_DIR STATE_DIR "/images/layers"

/* The user cubby's alone, but for the socket. */
#define DAEMON_USER "cubby"
#define DAEMON_DIR "/var/lib/cubby/daemon"
#define TEMPLATES_DIR DAEMON_DIR "/templates"	  /* TENANT/NAME, each a packed OwnTemplate. */
#define CREDENTIALS_DIR DAEMON_DIR "/credentials" /* Likewise, each a Credential. */
#define SOCKET_DIR "/run/cubby"
#define SOCKET_PATH SOCKET_DIR "/cubby.sock"

#define CGROUP_DIR "/sys/fs/cgroup"
#define SYSTEMD_MARK "/run/systemd/system"
#define SYSTEMD_UNIT "cubby-sandboxes.service"
#define SYSTEMD_CGROUP "system.slice/" SYSTEMD_UNIT
