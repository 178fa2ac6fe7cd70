/* What a credential may hold. A pure function. */
#pragma once

#include "common/error.h"
#include "policy/verdict.h"
#include "proto/stored.pb-c.h"

#define ENDPOINT_TEXT (sizeof "https://" + HOST_TEXT)

/* Gives the endpoint in its normal form. No error repeats any part of the credential. */
int credential_check(const Credential *credential, char ret_endpoint[ENDPOINT_TEXT],
		     struct error *err) must_check;
