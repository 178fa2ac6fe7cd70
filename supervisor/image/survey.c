#include "supervisor/image/survey.h"

#include "supervisor/image/examine.h"
#include "supervisor/image/manifest.h"

#include <jansson.h>

static int answer(struct job *job, const ImageSurvey *survey, struct error *err)
{
	job->data.data = malloc(image_survey__get_packed_size(survey) + 1);
	if (!job->data.data)
		return fail(err, ERR_INTERNAL, "out of memory");
	job->data.len = image_survey__pack(survey, job->data.data);
	return 0;
}

static int read_source(struct job *job, void *mount, struct error *err)
{
	auto_manifest struct manifest manifest = { 0 };
	const FilesReply carrier = FILES_REPLY__INIT;

	if (manifest_read(job, *(int *)mount, &manifest, err) < 0)
		return -1;
	for (size_t i = 0; i < manifest.survey.n_blobs; i++)
		if (job_reply(job, &carrier, manifest.blobs[i], err) < 0)
			return -1;
	return answer(job, &manifest.survey, err);
}

struct question {
	const struct stack *stack;
	bool check_architecture;
};

static int read_layers(struct job *job, void *context, struct error *err)
{
	const struct question *question = context;
	auto_arena struct arena arena = { 0 };
	ImageSurvey survey = IMAGE_SURVEY__INIT;
	Image image = IMAGE__INIT;

	survey.image = &image;
	if ((question->check_architecture && examine_architecture(question->stack, err) < 0) ||
	    examine_accounts(question->stack, &arena, &image, err) < 0)
		return -1;
	return answer(job, &survey, err);
}

static bool is_digest_or_empty(const char *text)
{
	return !text[0] || is_sha256(text);
}

static bool makes_sense(const ImageSurvey *survey, size_t n_fds)
{
	const Image *image = survey->image;
	bool ok = image && image->n_layers == n_fds && survey->n_blobs == n_fds &&
		  is_digest_or_empty(image->digest) && strlen(image->passwd) <= IMAGE_MAX_TEXT &&
		  strlen(image->group) <= IMAGE_MAX_TEXT;
	size_t size = 0;

	for (size_t i = 0; ok && i < n_fds; i++)
		ok = is_sha256(image->layers[i]->digest) && is_digest_or_empty(survey->blobs[i]);
	for (size_t i = 0; ok && i < image->n_variables; i++) {
		size += strlen(image->variables[i]) + 1;
		ok = size <= IMAGE_MAX_TEXT && manifest_variable_ok(image->variables[i]);
	}
	return ok;
}

static ImageSurvey *ask(const struct cell_task *task, struct blobs *blobs, struct error *err)
{
	auto_cell struct cell cell = NO_CELL;
	const ProtobufCBinaryData *data;
	ImageSurvey *survey;

	if (cell_start(&cell, task, err) < 0)
		return NULL;
	while (!cell.result) {
		if (cell_hear(&cell, err) < 0)
			return NULL;
		if (cell.fd >= 0 && blobs->count < MAX_LAYERS)
			blobs->fds[blobs->count++] = take_fd(&cell.fd);
	}
	data = &cell.result->done->data;
	survey = image_survey__unpack(NULL, data->len, data->data);
	if (survey && makes_sense(survey, blobs->count))
		return survey;
	frame_message_free(&survey);
	error_set(err, ERR_INTERNAL, "the process that read it gave a malformed answer");
	return NULL;
}

static char *keep(struct draft *draft, const char *text)
{
	return arena_printf(&draft->arena, "%s", text);
}

Layer *draft_add_layer(struct draft *draft, const char *digest)
{
	Layer *layer = arena_alloc(&draft->arena, sizeof *layer);

	layer__init(layer);
	layer->digest = keep(draft, digest);
	arena_push(&draft->arena, draft->image.layers, draft->image.n_layers, layer);
	return layer;
}

int image_survey_source(int mount, enum cell_role role, struct draft *draft, struct blobs *blobs,
			struct error *err)
{
	const struct cell_task task = { role, mount, .run = read_source, .context = &mount };
	auto_message ImageSurvey *survey = NULL;
	Image *image = &draft->image;

	json_object_seed(0); /* It opens a device, which the cell could not. */
	survey = ask(&task, blobs, err);
	if (!survey)
		return -1;
	for (size_t i = 0; i < blobs->count; i++) {
		const Layer *layer = survey->image->layers[i];

		(void)draft_add_layer(draft, layer->digest);
		blobs->sizes[i] = layer->size;
		blobs->digests[i] = keep(draft, survey->blobs[i]);
	}
	for (size_t i = 0; i < survey->image->n_variables; i++)
		arena_push(&draft->arena, image->variables, image->n_variables,
			   keep(draft, survey->image->variables[i]));
	image->digest = keep(draft, survey->image->digest);
	blobs->names_architecture = survey->names_architecture;
	return 0;
}

int image_survey_layers(const struct stack *stack, bool check_architecture, struct draft *draft,
			struct error *err)
{
	struct question question = { stack, check_architecture };
	const struct cell_task task = { CELL_READER,	      stack->roots[0], stack->roots,
					(size_t)stack->count, read_layers,     &question };
	auto_blobs struct blobs none = { 0 };
	auto_message ImageSurvey *survey = ask(&task, &none, err);

	if (!survey)
		return -1;
	draft->image.passwd = keep(draft, survey->image->passwd);
	draft->image.group = keep(draft, survey->image->group);
	return 0;
}

void blobs_done(struct blobs *blobs)
{
	while (blobs->count > 0)
		close_owned(&blobs->fds[--blobs->count]);
}
