// A library of custom operators. Scale fails by throwing, and ScaleWithStatus by returning a status.
#include <stdexcept>

#include "onnxruntime_c_api.h"

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (!status) return;
  std::runtime_error error(api->GetErrorMessage(status));
  api->ReleaseStatus(status);
  throw error;
}

static void* create(void*, const OrtApi*, OrtKernelInfo* info) {
  float factor;
  check(api->KernelInfoGetAttribute_float(info, "factor", &factor));
  return new float(factor);
}

static void compute(float* factor, OrtKernelContext* context) {
  OrtValue *input, *output;
  OrtTensorTypeAndShapeInfo* info;
  int64_t count;
  float *x, *y;
  check(api->KernelContext_GetInput(context, 0, &input));
  check(api->GetTensorTypeAndShape(input, &info));
  check(api->GetTensorShapeElementCount(info, &count));
  api->ReleaseTensorTypeAndShapeInfo(info);
  if (!count) throw std::invalid_argument("nothing to scale");
  check(api->KernelContext_GetOutput(context, 0, &count, 1, &output));
  check(api->GetTensorMutableData(input, &x));
  check(api->GetTensorMutableData(output, &y));
  if (x[0] < 0) throw 1;
  for (int64_t i = 0; i < count; i++) y[i] = x[i] * *factor;
}

template <class F>
static OrtStatus* as_status(F function) try {
  function();
  return nullptr;
} catch (const std::exception& error) {
  return api->CreateStatus(1, error.what());
}

static OrtStatus* create_with_status(void*, const OrtApi*, OrtKernelInfo* info, void** kernel) {
  return as_status([&] { *kernel = create(nullptr, api, info); });
}

static OrtStatus* compute_with_status(float* factor, OrtKernelContext* context) {
  return as_status([&] { compute(factor, context); });
}

static void destroy(float* factor) { delete factor; }
static const char* name() { return "Scale"; }
static const char* other_name() { return "ScaleWithStatus"; }
static size_t zero() { return 0; }
static size_t one() { return 1; }

#define F(function) reinterpret_cast<void*>(function)
#define TYPES F(zero), F(one), F(one), F(one), F(one)
static void* scale[32] = {F(11), F(create), F(name), TYPES, F(compute), F(destroy), F(zero), F(zero)};
static void* scale_with_status[32] = {
    F(16), nullptr, F(other_name), TYPES, nullptr, F(destroy), F(zero), F(zero), F(zero),
    F(one), F(one), F(one), F(one), F(create_with_status), F(compute_with_status)};

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  OrtCustomOpDomain* domain;
  api = base->GetApi(16);
  check(api->CreateCustomOpDomain("my", &domain));
  check(api->CustomOpDomain_Add(domain, scale));
  check(api->CustomOpDomain_Add(domain, scale_with_status));
  return api->AddCustomOpDomain(options, domain);
}
