"""The functions of the C API, one to a line: its slot, its name, its signature, and a remark for the manual.

The library exports those with negative numbers by name. A function without a signature is not implemented. The result
is a status, unless the line says `void` or `value`. The types of parameters are:

    int, long, size, bool    a C int or enum, an int64_t, a size_t, a bool
    text, ptr                a C string, any other pointer
    Allocator                an OrtAllocator, which may be the caller's own
    Session, Value...        a handle of that `Kind`
    T?                       it may be null
    *T                       where a result goes. The function's Allocator gives the memory for a `*text`

Libraries hold these numbers, so they never change. After an edit, run `tools/list_c_functions.py`.
"""

SLOTS = """
 -7 OrtSessionOptionsAppendExecutionProvider_OpenVINO
 -6 OrtSessionOptionsAppendExecutionProvider_Dnnl
 -5 OrtSessionOptionsAppendExecutionProvider_MIGraphX
 -4 OrtSessionOptionsAppendExecutionProvider_ROCM
 -3 OrtSessionOptionsAppendExecutionProvider_Tensorrt
 -2 OrtSessionOptionsAppendExecutionProvider_CUDA
 -1 OrtSessionOptionsAppendExecutionProvider_CPU(SessionOptions, int)
  0 CreateStatus(int, text?) -> value
  1 GetErrorCode(Status?) -> value
  2 GetErrorMessage(Status?) -> value
  3 CreateEnv(int, text?, *Env)
  4 CreateEnvWithCustomLogger(ptr, ptr?, int, text?, *Env)
  5 EnableTelemetryEvents(Env)  # No effect: jitort has no telemetry
  6 DisableTelemetryEvents(Env)  # No effect
  7 CreateSession(Env, text, SessionOptions?, *Session)
  8 CreateSessionFromArray(Env, ptr, size, SessionOptions?, *Session)
  9 Run(Session, RunOptions?, ptr?, ptr?, size, ptr, size, ptr)
 10 CreateSessionOptions(*SessionOptions)
 11 SetOptimizedModelFilePath(SessionOptions, text)
 12 CloneSessionOptions(SessionOptions, *SessionOptions)
 13 SetSessionExecutionMode(SessionOptions, int)
 14 EnableProfiling(SessionOptions, text)
 15 DisableProfiling(SessionOptions)
 16 EnableMemPattern(SessionOptions)
 17 DisableMemPattern(SessionOptions)
 18 EnableCpuMemArena(SessionOptions)
 19 DisableCpuMemArena(SessionOptions)
 20 SetSessionLogId(SessionOptions, text?)
 21 SetSessionLogVerbosityLevel(SessionOptions, int)
 22 SetSessionLogSeverityLevel(SessionOptions, int)
 23 SetSessionGraphOptimizationLevel(SessionOptions, int)
 24 SetIntraOpNumThreads(SessionOptions, int)
 25 SetInterOpNumThreads(SessionOptions, int)  # No effect
 26 CreateCustomOpDomain(text, *CustomOpDomain)
 27 CustomOpDomain_Add(CustomOpDomain, ptr)
 28 AddCustomOpDomain(SessionOptions, CustomOpDomain)
 29 RegisterCustomOpsLibrary(SessionOptions, text, *ptr)
 30 SessionGetInputCount(Session, *size)
 31 SessionGetOutputCount(Session, *size)
 32 SessionGetOverridableInitializerCount(Session, *size)
 33 SessionGetInputTypeInfo(Session, size, *TypeInfo)
 34 SessionGetOutputTypeInfo(Session, size, *TypeInfo)
 35 SessionGetOverridableInitializerTypeInfo(Session, size, *TypeInfo)
 36 SessionGetInputName(Session, size, Allocator, *text)
 37 SessionGetOutputName(Session, size, Allocator, *text)
 38 SessionGetOverridableInitializerName(Session, size, Allocator, *text)
 39 CreateRunOptions(*RunOptions)
 40 RunOptionsSetRunLogVerbosityLevel(RunOptions, int)
 41 RunOptionsSetRunLogSeverityLevel(RunOptions, int)
 42 RunOptionsSetRunTag(RunOptions, text?)
 43 RunOptionsGetRunLogVerbosityLevel(RunOptions, *int)
 44 RunOptionsGetRunLogSeverityLevel(RunOptions, *int)
 45 RunOptionsGetRunTag(RunOptions, *ptr)
 46 RunOptionsSetTerminate(RunOptions)
 47 RunOptionsUnsetTerminate(RunOptions)
 48 CreateTensorAsOrtValue(Allocator, ptr?, size, int, *Value)
 49 CreateTensorWithDataAsOrtValue(MemoryInfo, ptr?, size, ptr?, size, int, *Value)
 50 IsTensor(Value, *int)
 51 GetTensorMutableData(Value, *ptr)  # Not for strings
 52 FillStringTensor(Value, ptr?, size)
 53 GetStringTensorDataLength(Value, *size)
 54 GetStringTensorContent(Value, ptr?, size, ptr?, size)
 55 CastTypeInfoToTensorInfo(TypeInfo, *TypeInfo)
 56 GetOnnxTypeFromTypeInfo(TypeInfo, *int)
 57 CreateTensorTypeAndShapeInfo(*TypeInfo)
 58 SetTensorElementType(TypeInfo, int)
 59 SetDimensions(TypeInfo, ptr?, size)
 60 GetTensorElementType(TypeInfo, *int)
 61 GetDimensionsCount(TypeInfo, *size)
 62 GetDimensions(TypeInfo, ptr?, size)
 63 GetSymbolicDimensions(TypeInfo, ptr?, size)
 64 GetTensorShapeElementCount(TypeInfo, *size)
 65 GetTensorTypeAndShape(Value, *TypeInfo)
 66 GetTypeInfo(Value, *TypeInfo)
 67 GetValueType(Value, *int)
 68 CreateMemoryInfo(text, int, int, int, *MemoryInfo)
 69 CreateCpuMemoryInfo(int, int, *MemoryInfo)
 70 CompareMemoryInfo(MemoryInfo, MemoryInfo, *int)
 71 MemoryInfoGetName(MemoryInfo, *ptr)
 72 MemoryInfoGetId(MemoryInfo, *int)
 73 MemoryInfoGetMemType(MemoryInfo, *int)
 74 MemoryInfoGetType(MemoryInfo, *int)
 75 AllocatorAlloc(Allocator, size, *ptr)
 76 AllocatorFree(Allocator, ptr?)
 77 AllocatorGetInfo(Allocator, *MemoryInfo)
 78 GetAllocatorWithDefaultOptions(*ptr)
 79 AddFreeDimensionOverride(SessionOptions, text, long)
 80 GetValue(Value, int, Allocator, *Value)
 81 GetValueCount(Value, *size)
 82 CreateValue(ptr?, size, int, *Value)
 83 CreateOpaqueValue  # No operator takes an opaque value
 84 GetOpaqueValue
 85 KernelInfoGetAttribute_float(KernelInfo, text, *float)
 86 KernelInfoGetAttribute_int64(KernelInfo, text, *long)
 87 KernelInfoGetAttribute_string(KernelInfo, text, ptr?, ptr)
 88 KernelContext_GetInputCount(KernelContext, *size)
 89 KernelContext_GetOutputCount(KernelContext, *size)
 90 KernelContext_GetInput(KernelContext, size, *Value)
 91 KernelContext_GetOutput(KernelContext, size, ptr?, size, *Value)
 92 ReleaseEnv(Env?) -> void
 93 ReleaseStatus(Status?) -> void
 94 ReleaseMemoryInfo(MemoryInfo?) -> void
 95 ReleaseSession(Session?) -> void
 96 ReleaseValue(Value?) -> void
 97 ReleaseRunOptions(RunOptions?) -> void
 98 ReleaseTypeInfo(TypeInfo?) -> void
 99 ReleaseTensorTypeAndShapeInfo(TypeInfo?) -> void
100 ReleaseSessionOptions(SessionOptions?) -> void
101 ReleaseCustomOpDomain(CustomOpDomain?) -> void
102 GetDenotationFromTypeInfo(TypeInfo, *ptr, *size)
103 CastTypeInfoToMapTypeInfo(TypeInfo, *TypeInfo)
104 CastTypeInfoToSequenceTypeInfo(TypeInfo, *TypeInfo)
105 GetMapKeyType(TypeInfo, *int)
106 GetMapValueType(TypeInfo, *TypeInfo)
107 GetSequenceElementType(TypeInfo, *TypeInfo)
108 ReleaseMapTypeInfo(TypeInfo?) -> void
109 ReleaseSequenceTypeInfo(TypeInfo?) -> void
110 SessionEndProfiling(Session, Allocator, *text)
111 SessionGetModelMetadata(Session, *ModelMetadata)
112 ModelMetadataGetProducerName(ModelMetadata, Allocator, *text)
113 ModelMetadataGetGraphName(ModelMetadata, Allocator, *text)
114 ModelMetadataGetDomain(ModelMetadata, Allocator, *text)
115 ModelMetadataGetDescription(ModelMetadata, Allocator, *text)
116 ModelMetadataLookupCustomMetadataMap(ModelMetadata, Allocator, text, *text)
117 ModelMetadataGetVersion(ModelMetadata, *long)
118 ReleaseModelMetadata(ModelMetadata?) -> void
119 CreateEnvWithGlobalThreadPools(int, text?, ThreadingOptions, *Env)
120 DisablePerSessionThreads(SessionOptions)
121 CreateThreadingOptions(*ThreadingOptions)
122 ReleaseThreadingOptions(ThreadingOptions?) -> void
123 ModelMetadataGetCustomMetadataMapKeys(ModelMetadata, Allocator, *ptr, *long)
124 AddFreeDimensionOverrideByName(SessionOptions, text, long)
125 GetAvailableProviders(*ptr, *int)
126 ReleaseAvailableProviders(ptr?, int)
127 GetStringTensorElementLength(Value, size, *size)
128 GetStringTensorElement(Value, size, size, ptr?)
129 FillStringTensorElement(Value, text, size)
130 AddSessionConfigEntry(SessionOptions, text, text)
131 CreateAllocator(Session, MemoryInfo, *ptr)  # Gives the default allocator
132 ReleaseAllocator(Allocator?) -> void
133 RunWithBinding(Session, RunOptions?, IoBinding)
134 CreateIoBinding(Session, *IoBinding)
135 ReleaseIoBinding(IoBinding?) -> void
136 BindInput(IoBinding, text, Value)
137 BindOutput(IoBinding, text, Value)
138 BindOutputToDevice(IoBinding, text, MemoryInfo)
139 GetBoundOutputNames(IoBinding, Allocator, *ptr, *ptr, *size)
140 GetBoundOutputValues(IoBinding, Allocator, *ptr, *size)
141 ClearBoundInputs(IoBinding) -> void
142 ClearBoundOutputs(IoBinding) -> void
143 TensorAt(Value, ptr?, size, *ptr)
144 CreateAndRegisterAllocator(Env, MemoryInfo, ArenaCfg?)
145 SetLanguageProjection(Env, int)  # No effect
146 SessionGetProfilingStartTimeNs(Session, *long)
147 SetGlobalIntraOpNumThreads(ThreadingOptions, int)
148 SetGlobalInterOpNumThreads(ThreadingOptions, int)  # No effect
149 SetGlobalSpinControl(ThreadingOptions, int)
150 AddInitializer(SessionOptions, text, Value)  # Each session copies the tensor
151 CreateEnvWithCustomLoggerAndGlobalThreadPools(ptr, ptr?, int, text?, ThreadingOptions, *Env)
152 SessionOptionsAppendExecutionProvider_CUDA
153 SessionOptionsAppendExecutionProvider_ROCM
154 SessionOptionsAppendExecutionProvider_OpenVINO
155 SetGlobalDenormalAsZero(ThreadingOptions)
156 CreateArenaCfg(size, int, int, int, *ArenaCfg)
157 ReleaseArenaCfg(ArenaCfg?) -> void
158 ModelMetadataGetGraphDescription(ModelMetadata, Allocator, *text)
159 SessionOptionsAppendExecutionProvider_TensorRT
160 SetCurrentGpuDeviceId
161 GetCurrentGpuDeviceId
162 KernelInfoGetAttributeArray_float(KernelInfo, text, ptr?, ptr)
163 KernelInfoGetAttributeArray_int64(KernelInfo, text, ptr?, ptr)
164 CreateArenaCfgV2(ptr?, ptr?, size, *ArenaCfg)
165 AddRunConfigEntry(RunOptions, text, text)
166 CreatePrepackedWeightsContainer(*Container)
167 ReleasePrepackedWeightsContainer(Container?) -> void
168 CreateSessionWithPrepackedWeightsContainer(Env, text, SessionOptions?, Container, *Session)
169 CreateSessionFromArrayWithPrepackedWeightsContainer(Env, ptr, size, SessionOptions?, Container, *Session)
170 SessionOptionsAppendExecutionProvider_TensorRT_V2
171 CreateTensorRTProviderOptions
172 UpdateTensorRTProviderOptions
173 GetTensorRTProviderOptionsAsString
174 ReleaseTensorRTProviderOptions -> void
175 EnableOrtCustomOps  # Register the library of onnxruntime-extensions
176 RegisterAllocator(Env, Allocator)
177 UnregisterAllocator(Env, MemoryInfo)
178 IsSparseTensor(Value, *int)
179 CreateSparseTensorAsOrtValue(Allocator, ptr?, size, int, *Value)
180 FillSparseTensorCoo(Value, MemoryInfo, ptr?, size, ptr?, ptr?, size)
181 FillSparseTensorCsr(Value, MemoryInfo, ptr?, size, ptr?, ptr?, size, ptr?, size)
182 FillSparseTensorBlockSparse(Value, MemoryInfo, ptr?, size, ptr?, ptr?, size, ptr?)
183 CreateSparseTensorWithValuesAsOrtValue(MemoryInfo, ptr?, ptr?, size, ptr?, size, int, *Value)
184 UseCooIndices(Value, ptr?, size)
185 UseCsrIndices(Value, ptr?, size, ptr?, size)
186 UseBlockSparseIndices(Value, ptr?, size, ptr?)
187 GetSparseTensorFormat(Value, *int)
188 GetSparseTensorValuesTypeAndShape(Value, *TypeInfo)
189 GetSparseTensorValues(Value, *ptr)
190 GetSparseTensorIndicesTypeShape(Value, int, *TypeInfo)
191 GetSparseTensorIndices(Value, int, *size, *ptr)
192 HasValue(Value, *int)
193 KernelContext_GetGPUComputeStream(KernelContext, *ptr)
194 GetTensorMemoryInfo(Value, *MemoryInfo)
195 GetExecutionProviderApi
196 SessionOptionsSetCustomCreateThreadFn(SessionOptions, ptr?)
197 SessionOptionsSetCustomThreadCreationOptions(SessionOptions, ptr?)
198 SessionOptionsSetCustomJoinThreadFn(SessionOptions, ptr?)
199 SetGlobalCustomCreateThreadFn(ThreadingOptions, ptr?)
200 SetGlobalCustomThreadCreationOptions(ThreadingOptions, ptr?)
201 SetGlobalCustomJoinThreadFn(ThreadingOptions, ptr?)
202 SynchronizeBoundInputs(IoBinding)
203 SynchronizeBoundOutputs(IoBinding)
204 SessionOptionsAppendExecutionProvider_CUDA_V2
205 CreateCUDAProviderOptions
206 UpdateCUDAProviderOptions
207 GetCUDAProviderOptionsAsString
208 ReleaseCUDAProviderOptions -> void
209 SessionOptionsAppendExecutionProvider_MIGraphX
210 AddExternalInitializers(SessionOptions, ptr?, ptr?, size)
211 CreateOpAttr(text, ptr?, int, int, *OpAttr)
212 ReleaseOpAttr(OpAttr?) -> void
213 CreateOp(KernelInfo, text, text, int, ptr?, ptr?, int, ptr?, int, int, int, *Op)
214 InvokeOp(KernelContext, Op, ptr?, int, ptr?, int)
215 ReleaseOp(Op?) -> void
216 SessionOptionsAppendExecutionProvider(SessionOptions, text, ptr?, ptr?, size)  # Takes only the CPU
217 CopyKernelInfo(KernelInfo, *KernelInfo)
218 ReleaseKernelInfo(KernelInfo?) -> void
219 GetTrainingApi(int) -> value  # Gives null
220 SessionOptionsAppendExecutionProvider_CANN
221 CreateCANNProviderOptions
222 UpdateCANNProviderOptions
223 GetCANNProviderOptionsAsString
224 ReleaseCANNProviderOptions -> void
225 MemoryInfoGetDeviceType(MemoryInfo, *int) -> void
226 UpdateEnvWithCustomLogLevel(Env, int)  # For later sessions
227 SetGlobalIntraOpThreadAffinity(ThreadingOptions, text)
228 RegisterCustomOpsLibrary_V2(SessionOptions, text)
229 RegisterCustomOpsUsingFunction(SessionOptions, text)
230 KernelInfo_GetInputCount(KernelInfo, *size)
231 KernelInfo_GetOutputCount(KernelInfo, *size)
232 KernelInfo_GetInputName(KernelInfo, size, ptr?, ptr)
233 KernelInfo_GetOutputName(KernelInfo, size, ptr?, ptr)
234 KernelInfo_GetInputTypeInfo(KernelInfo, size, *TypeInfo)
235 KernelInfo_GetOutputTypeInfo(KernelInfo, size, *TypeInfo)
236 KernelInfoGetAttribute_tensor(KernelInfo, text, Allocator, *Value)
237 HasSessionConfigEntry(SessionOptions, text, *int)
238 GetSessionConfigEntry(SessionOptions, text, ptr?, ptr)
239 SessionOptionsAppendExecutionProvider_Dnnl
240 CreateDnnlProviderOptions
241 UpdateDnnlProviderOptions
242 GetDnnlProviderOptionsAsString
243 ReleaseDnnlProviderOptions -> void
244 KernelInfo_GetNodeName(KernelInfo, ptr?, ptr)
245 KernelInfo_GetLogger(KernelInfo, *Logger)
246 KernelContext_GetLogger(KernelContext, *Logger)
247 Logger_LogMessage(Logger, int, text, text?, int, text?)
248 Logger_GetLoggingSeverityLevel(Logger, *int)
249 KernelInfoGetConstantInput_tensor(KernelInfo, size, *int, *Value)
250 CastTypeInfoToOptionalTypeInfo(TypeInfo, *TypeInfo)
251 GetOptionalContainedTypeInfo(TypeInfo, *TypeInfo)
252 GetResizedStringTensorElementBuffer(Value, size, size, *ptr)
253 KernelContext_GetAllocator(KernelContext, MemoryInfo, *ptr)
254 GetBuildInfoString() -> value
255 CreateROCMProviderOptions
256 UpdateROCMProviderOptions
257 GetROCMProviderOptionsAsString
258 ReleaseROCMProviderOptions -> void
259 CreateAndRegisterAllocatorV2(Env, text, MemoryInfo, ArenaCfg?, ptr?, ptr?, size)
260 RunAsync(Session, RunOptions?, ptr?, ptr?, size, ptr, size, ptr, ptr, ptr?)
261 UpdateTensorRTProviderOptionsWithValue
262 GetTensorRTProviderOptionsByName
263 UpdateCUDAProviderOptionsWithValue
264 GetCUDAProviderOptionsByName
265 KernelContext_GetResource(KernelContext, int, int, *ptr)
266 SetUserLoggingFunction(SessionOptions, ptr, ptr?)
267 ShapeInferContext_GetInputCount  # Shape functions are never called
268 ShapeInferContext_GetInputTypeShape
269 ShapeInferContext_GetAttribute
270 ShapeInferContext_SetOutputTypeShape
271 SetSymbolicDimensions(TypeInfo, ptr?, size)
272 ReadOpAttr(OpAttr, int, ptr?, size, ptr)
273 SetDeterministicCompute(SessionOptions, bool)
274 KernelContext_ParallelFor(KernelContext, ptr, size, size, ptr?)  # Runs on the calling thread
275 SessionOptionsAppendExecutionProvider_OpenVINO_V2
276 SessionOptionsAppendExecutionProvider_VitisAI
277 KernelContext_GetScratchBuffer(KernelContext, MemoryInfo, size, *ptr)
278 KernelInfoGetAllocator(KernelInfo, int, *ptr)
279 AddExternalInitializersFromFilesInMemory(SessionOptions, ptr?, ptr?, ptr?, size)
280 CreateLoraAdapter(text, Allocator?, *LoraAdapter)
281 CreateLoraAdapterFromArray(ptr, size, Allocator?, *LoraAdapter)
282 ReleaseLoraAdapter(LoraAdapter?) -> void
283 RunOptionsAddActiveLoraAdapter(RunOptions, LoraAdapter)
284 SetEpDynamicOptions(Session, ptr?, ptr?, size)  # No effect
285 ReleaseValueInfo -> void
286 ReleaseNode -> void
287 ReleaseGraph -> void
288 ReleaseModel -> void
289 GetValueInfoName
290 GetValueInfoTypeInfo
291 GetModelEditorApi() -> value  # Each of its functions refuses
292 CreateTensorWithDataAndDeleterAsOrtValue(Allocator, ptr?, size, ptr?, size, int, *Value)
293 SessionOptionsSetLoadCancellationFlag(SessionOptions, bool)
294 GetCompileApi() -> value  # Each of its functions refuses
295 CreateKeyValuePairs(*KeyValuePairs) -> void
296 AddKeyValuePair(KeyValuePairs, text, text) -> void
297 GetKeyValue(KeyValuePairs, text) -> value
298 GetKeyValuePairs(KeyValuePairs, *ptr, *ptr, *size) -> void
299 RemoveKeyValuePair(KeyValuePairs, text) -> void
300 ReleaseKeyValuePairs(KeyValuePairs?) -> void
301 RegisterExecutionProviderLibrary
302 UnregisterExecutionProviderLibrary
303 GetEpDevices(Env, *ptr, *size)
304 SessionOptionsAppendExecutionProvider_V2(SessionOptions, Env, ptr?, size, ptr?, ptr?, size)
305 SessionOptionsSetEpSelectionPolicy(SessionOptions, int)
306 SessionOptionsSetEpSelectionPolicyDelegate
307 HardwareDevice_Type(HardwareDevice) -> value
308 HardwareDevice_VendorId(HardwareDevice) -> value
309 HardwareDevice_Vendor(HardwareDevice) -> value
310 HardwareDevice_DeviceId(HardwareDevice) -> value
311 HardwareDevice_Metadata(HardwareDevice) -> value
312 EpDevice_EpName(EpDevice) -> value
313 EpDevice_EpVendor(EpDevice) -> value
314 EpDevice_EpMetadata(EpDevice) -> value
315 EpDevice_EpOptions(EpDevice) -> value
316 EpDevice_Device(EpDevice) -> value
317 GetEpApi() -> value  # Each of its functions refuses
318 GetTensorSizeInBytes(Value, *size)
319 AllocatorGetStats(Allocator, *KeyValuePairs)  # Empty for the default allocator
320 CreateMemoryInfo_V2(text, int, int, int, int, size, int, *MemoryInfo)
321 MemoryInfoGetDeviceMemType(MemoryInfo) -> value
322 MemoryInfoGetVendorId(MemoryInfo) -> value
323 ValueInfo_GetValueProducer
324 ValueInfo_GetValueNumConsumers
325 ValueInfo_GetValueConsumers
326 ValueInfo_GetInitializerValue
327 ValueInfo_GetExternalInitializerInfo
328 ValueInfo_IsRequiredGraphInput
329 ValueInfo_IsOptionalGraphInput
330 ValueInfo_IsGraphOutput
331 ValueInfo_IsConstantInitializer
332 ValueInfo_IsFromOuterScope
333 Graph_GetName
334 Graph_GetModelPath
335 Graph_GetOnnxIRVersion
336 Graph_GetNumOperatorSets
337 Graph_GetOperatorSets
338 Graph_GetNumInputs
339 Graph_GetInputs
340 Graph_GetNumOutputs
341 Graph_GetOutputs
342 Graph_GetNumInitializers
343 Graph_GetInitializers
344 Graph_GetNumNodes
345 Graph_GetNodes
346 Graph_GetParentNode
347 Graph_GetGraphView
348 Node_GetId
349 Node_GetName
350 Node_GetOperatorType
351 Node_GetDomain
352 Node_GetSinceVersion
353 Node_GetNumInputs
354 Node_GetInputs
355 Node_GetNumOutputs
356 Node_GetOutputs
357 Node_GetNumImplicitInputs
358 Node_GetImplicitInputs
359 Node_GetNumAttributes
360 Node_GetAttributes
361 Node_GetAttributeByName
362 OpAttr_GetTensorAttributeAsOrtValue
363 OpAttr_GetType(OpAttr, *int)
364 OpAttr_GetName(OpAttr, *ptr)
365 Node_GetNumSubgraphs
366 Node_GetSubgraphs
367 Node_GetGraph
368 Node_GetEpName
369 ReleaseExternalInitializerInfo -> void
370 ExternalInitializerInfo_GetFilePath -> value
371 ExternalInitializerInfo_GetFileOffset -> value
372 ExternalInitializerInfo_GetByteSize -> value
373 GetRunConfigEntry(RunOptions, text) -> value
374 EpDevice_MemoryInfo(EpDevice, int) -> value
375 CreateSharedAllocator
376 GetSharedAllocator(Env, MemoryInfo, *ptr)
377 ReleaseSharedAllocator
378 GetTensorData(Value, *ptr)  # Not for strings
379 GetSessionOptionsConfigEntries(SessionOptions, *KeyValuePairs)
380 SessionGetMemoryInfoForInputs(Session, ptr?, size)
381 SessionGetMemoryInfoForOutputs(Session, ptr?, size)
382 SessionGetEpDeviceForInputs(Session, ptr?, size)
383 CreateSyncStreamForEpDevice
384 SyncStream_GetHandle -> value
385 ReleaseSyncStream -> void
386 CopyTensors(Env, ptr?, ptr?, ptr?, size)
387 Graph_GetModelMetadata
388 GetModelCompatibilityForEpDevices
389 CreateExternalInitializerInfo
390 TensorTypeAndShape_HasShape(TypeInfo) -> value
391 KernelInfo_GetConfigEntries(KernelInfo, *KeyValuePairs)
392 KernelInfo_GetOperatorDomain(KernelInfo, ptr?, ptr)
393 KernelInfo_GetOperatorType(KernelInfo, ptr?, ptr)
394 KernelInfo_GetOperatorSinceVersion
395 GetInteropApi() -> value  # Each of its functions refuses
396 SessionGetEpDeviceForOutputs(Session, ptr?, size)
397 GetNumHardwareDevices(Env, *size)
398 GetHardwareDevices(Env, ptr?, size)
399 GetHardwareDeviceEpIncompatibilityDetails
400 DeviceEpIncompatibilityDetails_GetReasonsBitmask
401 DeviceEpIncompatibilityDetails_GetNotes
402 DeviceEpIncompatibilityDetails_GetErrorCode
403 ReleaseDeviceEpIncompatibilityDetails -> void
404 GetCompatibilityInfoFromModel
405 GetCompatibilityInfoFromModelBytes
406 CreateEnvWithOptions(ptr, *Env)
407 Session_GetEpGraphAssignmentInfo
408 EpAssignedSubgraph_GetEpName
409 EpAssignedSubgraph_GetNodes
410 EpAssignedNode_GetName
411 EpAssignedNode_GetDomain
412 EpAssignedNode_GetOperatorType
413 RunOptionsSetSyncStream -> void
414 GetTensorElementTypeAndShapeDataReference(Value, *int, *ptr, *size)
415 RunOptionsEnableProfiling
416 RunOptionsDisableProfiling
417 KernelInfoGetAttributeArray_string(KernelInfo, text, Allocator, *ptr, *size)
418 SetPerSessionThreadPoolCallbacks
419 GetMemPatternEnabled(SessionOptions, *int)
420 GetSessionExecutionMode(SessionOptions, *int)
421 SessionReleaseCapturedGraph(Session, int)  # No effect
422 GetExperimentalFunction -> value
423 KernelContext_GetSyncStream(KernelContext, *ptr)
424 SessionOptionsSetWeightlessSourceModelBuffer
"""
