/* The tools. Each translates to cubbyd's calls, and writes its result only once they are over. */
#pragma once

#include "proto/mcp.pb-c.h"
#include "supervisor/gateway/mcp/request.h"
#include "supervisor/gateway/output.h"
#include "supervisor/json.h"

#define MCP_MAX_READ MIB
#define MCP_MAX_EDIT (8 * MIB)
#define MCP_OUTPUT (32 * KIB)
#define MCP_MAX_OUTPUT (256 * KIB) /* Escaped, two streams twice over fit a client's 10 MiB. */
#define MCP_MAX_ENTRIES 500

/* One use of a tool. */
struct mcp_use {
	struct mcp_request *request;
	json_t *arguments;
	const char *sandbox; /* Empty for the one that the token is confined to. */
	char found[MCP_SANDBOX_TEXT];
	struct dialogue dialogue;

	int64_t next_report; /* When the client is next told that the call goes on. */
	unsigned reports;
	char approval[MCP_SANDBOX_TEXT]; /* The id of the one that it waits for. */
	bool was_held;

	FILE *out;
	bool has_content, failed;
	char note[4096]; /* What the model should know, besides the result. */
};

/* `arguments` is the message that tools.c names for it. One that fails has written nothing. */
typedef int mcp_tool(struct mcp_use *use, const void *arguments, struct error *err);

mcp_tool mcp_create, mcp_extend, mcp_destroy, mcp_link;
mcp_tool mcp_exec, mcp_output, mcp_kill;
mcp_tool mcp_read, mcp_write, mcp_edit, mcp_list;

/* The methods. They write their result's members, or call mcp_refuse(). */
int mcp_list_tools(struct mcp_request *request, FILE *out);
int mcp_call_tool(struct mcp_request *request, FILE *out);

/* In calls.c. Meanwhile these keep the client from timing out, and fail if it cancels. */

#define MCP_CALL(name, member, value)                         \
	(&(Call){ PROTOBUF_C_MESSAGE_INIT(&call__descriptor), \
		  .operation_case = CALL__OPERATION_##name, .member = (value) })

/* Begins a call on use->sandbox, from MCP_CALL(). */
int mcp_start(struct mcp_use *use, Call *call, struct error *err) must_check;

/* Reads an answer into use->dialogue, and returns 1; or 0 at the deadline. */
int mcp_next(struct mcp_use *use, int64_t deadline, struct error *err) must_check;

/* Reads on to the last answer, and returns it. */
const Answer *mcp_finish(struct mcp_use *use, struct error *err) must_check;

/* mcp_start() and mcp_finish(). */
const Answer *mcp_ask(struct mcp_use *use, Call *call, struct error *err) must_check;

/* For memory that is about to be used. */
int mcp_charge(struct mcp_use *use, size_t size, struct error *err) must_check;

/* output_add(), and a charge for what that takes. */
int mcp_keep(struct mcp_use *use, struct output *output, ProtobufCBinaryData data,
	     struct error *err) must_check;

/* In result.c */

/* Adds a line to use->note. */
void mcp_note(struct mcp_use *use, const char *format, ...) printf_like(2, 3);

/* Begins a block of content. The caller writes its other members, and the closing brace. */
FILE *mcp_begin_block(struct mcp_use *use, const char *type);
void mcp_add_text(struct mcp_use *use, const char *text, size_t size);

/* Ends the content with the note. The second goes on to structured content, for json_end(). */
void mcp_end_content(struct mcp_use *use);
struct json_object mcp_begin_structure(struct mcp_use *use);

/* A whole result: the message, which is also its text unless it has some already. Returns 0. */
int mcp_give(struct mcp_use *use, const ProtobufCMessage *message);

/* A whole result, with advice that a model can follow. */
void mcp_give_failure(struct mcp_use *use, const struct error *err);

/* How much of cubbyd's message comes before advice that needs the command line. */
int mcp_useful_length(const char *message);

/* In sandboxes.c */

/* Runs a tool on the pinned sandbox, which is made if it is an agent's and has ended. */
int mcp_run_pinned(struct mcp_use *use, mcp_tool *run, const void *arguments, struct error *err)
	must_check;

/* Whether the client named a sandbox or an agent. A token may pin it too. */
bool mcp_is_pinned(const struct mcp_request *request);

/* Asks cubbyd whether the token pins it. */
int mcp_is_confined(struct mcp_use *use, bool *ret, struct error *err) must_check;

/* A line for each template, from malloc(); NULL if they cannot be had. */
char *mcp_describe_templates(struct mcp_use *use) must_check;
