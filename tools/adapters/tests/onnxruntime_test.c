// SPDX-License-Identifier: MIT
/* The model of write_onnx.py, on and off the pool. */
#include <onnxruntime_c_api.h>

#include "rig.h"

#define WIDTH		64
#define HIDDEN		256
#define WEIGHT_BYTES	(2 * WIDTH * HIDDEN * sizeof(float))
#define BATCH		8

static const OrtApi *ort;

static void check(OrtStatus *status)
{
	if (status)
		FAIL("%s", ort->GetErrorMessage(status));
}

static void check_fails(OrtStatus *status, const char *text)
{
	CHECK(status);
	CHECK_CONTAINS(ort->GetErrorMessage(status), text);
}

static OrtSession *session_create(bool on_pool)
{
	OrtSessionOptions *options;
	OrtSession *session;
	OrtEnv *env;
	char *path;

	ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
	CHECK_SYS(asprintf(&path, "%s/tests/model.onnx", getenv("DEVMEMPOOL_BUILD")));
	check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &env));
	check(ort->CreateSessionOptions(&options));
	if (on_pool) {
		OrtAllocator *allocator;

		check(dmp_onnxruntime_allocator(&allocator));
		check(ort->RegisterAllocator(env, allocator));
		check(ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
		check(ort->CreateSession(env, path, options, &session));
	} else {
		check(ort->CreateSession(env, path, options, &session));
	}
	return session;
}

static float *data_of(OrtValue *tensor)
{
	void *data;

	check(ort->GetTensorMutableData(tensor, &data));
	return data;
}

static OrtStatus *run(OrtSession *session, int64_t batch, uint64_t seed, OrtValue **y)
{
	OrtAllocator *ordinary;
	OrtValue *x;
	float *data;

	check(ort->GetAllocatorWithDefaultOptions(&ordinary));
	check(ort->CreateTensorAsOrtValue(ordinary, (int64_t[]){ batch, WIDTH }, 2,
					  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
	data = data_of(x);
	for (int i = 0; i < batch * WIDTH; i++)
		data[i] = random_below(&seed, 2001) / 4000.0 - 0.25;
	*y = NULL;
	return ort->Run(session, NULL, (const char *[]){ "x" }, (const OrtValue *[]){ x }, 1,
			(const char *[]){ "y" }, 1, y);
}

TEST(a_model_gives_the_same_on_the_pool)
{
	uint64_t seed = test_seed();
	OrtSession *session;
	OrtValue *off, *on;

	check(run(session_create(false), BATCH, seed, &off));
	CHECK(data_of(off)[0] < data_of(off)[1] || data_of(off)[0] > data_of(off)[1]);
	session = session_create(true);
	CHECK_GE(adapter_figures().requested, WEIGHT_BYTES);
	/* From its second run on, a session plans its memory as one block. */
	for (int i = 0; i < 3; i++) {
		uint64_t before = adapter_figures().allocations;

		check(run(session, BATCH, seed, &on));
		CHECK(!memcmp(data_of(on), data_of(off), BATCH * WIDTH * sizeof(float)));
		check_in_pool(data_of(on) + WIDTH, "onnxruntime");
		CHECK_GE(adapter_figures().allocations, before + 2);
		ort->ReleaseValue(on);
	}
	ort->ReleaseSession(session);
	CHECK_EQ(adapter_figures().blocks, 0);
}

TEST(a_run_that_does_not_fit_fails_and_the_next_works)
{
	OrtSession *session = session_create(true);
	OrtValue *y;

	CHECK_OK(dmp_set_setting(dmp_adapter_stream(), DMP_SETTING_LIMIT, 2 * MIB));
	check_fails(run(session, 4 * MIB / (HIDDEN * sizeof(float)), 1, &y), "limit");
	check(run(session, BATCH, 1, &y));
}

/* ONNX Runtime's int8 kernels on arm64 read up to 30 bytes past a tensor. */
TEST(the_bytes_after_a_tensor_are_in_its_block)
{
	OrtAllocator *allocator;
	void *data;

	ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
	check(dmp_onnxruntime_allocator(&allocator));
	for (size_t size = 64; size <= 4 * MIB; size *= 4) {
		check(ort->AllocatorAlloc(allocator, size, &data));
		check_in_pool((char *)data + size + 63, "onnxruntime");
		CHECK_FILLED(memset(data, 1, size + 64), size + 64, 1);
		check(ort->AllocatorFree(allocator, data));
	}
	stderr_collect();
	check_fails(ort->AllocatorAlloc(allocator, SIZE_MAX - 8, &data), "devmempool");
	CHECK_EQ(stderr_count("devmempool"), 1);
}

TEST(with_no_module_there_is_a_status)
{
	OrtAllocator *allocator;

	ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
	hide_module();
	stderr_collect();
	for (int i = 0; i < 2; i++)
		check_fails(dmp_onnxruntime_allocator(&allocator), "module is not loaded");
	CHECK_EQ(stderr_count("module is not loaded"), 1);
}
