#include "supervisor/remote/trust.h"

#include "common/fs.h"

#include <openssl/ssl.h>
#include <pthread.h>

#define MAX_BUNDLE (16 * MIB)

static char *bundle;
static ssize_t bundle_size;
static X509_STORE *store;

void trust_open(void)
{
	const char *path = curl_version_info(CURLVERSION_NOW)->cainfo;
	auto_close int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;

	bundle = file >= 0 ? malloc(MAX_BUNDLE) : NULL;
	bundle_size = bundle ? fs_read_full(file, bundle, MAX_BUNDLE) : 0;
}

/* This is slow, so it waits for the first use of TLS. */
static void parse_bundle(void)
{
	BIO *text = bundle_size > 0 ? BIO_new_mem_buf(bundle, (int)bundle_size) : NULL;
	STACK_OF(X509_INFO) *entries = text ? PEM_X509_INFO_read_bio(text, NULL, NULL, NULL) : NULL;

	store = X509_STORE_new();
	for (int i = 0; store && i < sk_X509_INFO_num(entries); i++)
		if (sk_X509_INFO_value(entries, i)->x509)
			(void)X509_STORE_add_cert(store, sk_X509_INFO_value(entries, i)->x509);
	if (store) /* As libcurl does, so that the bundle may hold an intermediate authority. */
		(void)X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
	sk_X509_INFO_pop_free(entries, X509_INFO_free);
	BIO_free(text);
	free(bundle);
}

CURLcode trust_apply(CURL *handle, void *ssl_context, void *unused)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	(void)handle;
	(void)unused;
	if (pthread_once(&once, parse_bundle) != 0 || !store ||
	    !SSL_CTX_set1_verify_cert_store(ssl_context, store))
		return CURLE_OUT_OF_MEMORY;
	return CURLE_OK;
}
