#include "supervisor/gateway/e2b/e2b.h"

int e2b_add_access(struct e2b_request *request, struct json_object *object,
		   enum e2b_traffic traffic, struct error *err)
{
	(void)traffic, (void)err;
	json_add_string(object, "envdAccessToken", request->api.backend.token);
	return 0;
}
