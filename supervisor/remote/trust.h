/* The host's certificate authorities, which libcurl would open and parse for each connection. */
#pragma once

#include <curl/curl.h>

/* Reads the bundle. Without one, no server is trusted. */
void trust_open(void);

/* For CURLOPT_SSL_CTX_FUNCTION. */
CURLcode trust_apply(CURL *handle, void *ssl_context, void *unused);
