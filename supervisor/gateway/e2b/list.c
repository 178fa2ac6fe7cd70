/* The list of sandboxes. A token names a moment of creation, so others may come and go. */
#include "supervisor/gateway/e2b/metadata.h"
#include "supervisor/gateway/e2b/pages.h"
#include "supervisor/gateway/e2b/query.h"
#include "supervisor/gateway/e2b/sandboxes.h"

enum { RUNNING = 1 << 0, PAUSED = 1 << 1 };

struct listing {
	E2bList *query;
	struct metadata_filter metadata;
	unsigned states;
	bool oldest_first;
};

static int read_states(struct listing *listing, struct error *err)
{
	for (size_t i = 0; i < listing->query->n_state; i++) {
		char *rest = listing->query->state[i];

		for (const char *name; (name = strsep(&rest, ","));) {
			if (*name && !streq(name, "running") && !streq(name, "paused"))
				return fail(err, ERR_INVALID_ARGUMENT,
					    "`state` is running, paused or both");
			listing->states |= !*name ? 0 : streq(name, "paused") ? PAUSED : RUNNING;
		}
	}
	listing->states = listing->states ?: RUNNING | PAUSED;
	return 0;
}

static int read_filters(struct listing *listing, struct error *err)
{
	const E2bList *query = listing->query;

	listing->oldest_first = streq(query->order, "asc");
	if (*query->order && !listing->oldest_first && !streq(query->order, "desc"))
		return fail(err, ERR_INVALID_ARGUMENT, "`order` is asc or desc");
	return read_states(listing, err) < 0
		       ? -1
		       : metadata_parse(query->metadata, &listing->metadata, err);
}

static bool is_wanted(const struct listing *listing, const Sandbox *sandbox)
{
	const char *template = listing->query->template_;

	return !e2b_is_gone(sandbox) &&
	       (listing->states & (is_paused(sandbox) ? PAUSED : RUNNING)) &&
	       sandbox->created_ns >= listing->query->startedafter_ns &&
	       (!*template || streq(template, sandbox->template_) ||
		streq(template, sandbox->snapshot)) &&
	       metadata_matches(&listing->metadata, sandbox);
}

static void print_sandbox(FILE *out, const void *sandbox)
{
	struct json_object object = json_begin(out);

	e2b_add_summary(&object, sandbox);
	json_end(&object);
}

static int add_sandboxes(struct api_request *request, struct page *page, const void *context,
			 struct error *err)
{
	const Answer *answer = request->dialogue.answer;
	const struct listing *listing = context;
	char key[E2B_KEY_TEXT];

	for (size_t i = 0; i < answer->n_sandboxes; i++) {
		const Sandbox *sandbox = answer->sandboxes[i];

		(void)e2b_page_key(sandbox->created_ns, sandbox->id, listing->oldest_first, key);
		if (is_wanted(listing, sandbox) &&
		    page_offer(page, key, print_sandbox, sandbox, err) < 0)
			return -1;
	}
	return 0;
}

int e2b_serve_list(struct e2b_request *request, struct error *err)
{
	auto_message E2bList *query = e2b_read_query(request, &e2b_list__descriptor, err);
	struct listing listing = { query };
	auto_page struct page page = { 0 };
	ListCall all = LIST_CALL__INIT;

	if (!query || read_filters(&listing, err) < 0 ||
	    e2b_start_page(&page, query->limit, query->nexttoken, err) < 0)
		return -1;
	E2B_CALL(request, LIST, list, &all);
	if (api_fill_page(&request->api, &page, add_sandboxes, &listing, err) < 0)
		return -1;
	return e2b_send_page(request, &page, err);
}
