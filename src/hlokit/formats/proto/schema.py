"""XLA's messages, as far as we know them, in descriptor pools of our own.

A field is `name=number:type`, and its type is int64 unless given. Before the type, `*` makes it
repeated and `?` tells zero from unset. A field marked `~` has no place in the IR: it is named only
for text protos and JSON, and otherwise travels with the fields that we do not know at all.
"""

from __future__ import annotations

import functools
import re
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError

from hlokit.errors import HloError, ParseError
from hlokit.formats.proto.wire import MAX_MESSAGE_SIZE, Piece
from hlokit.ir.element_type import ElementType

Message: TypeAlias = Any  # the classes are made at run time
Fields = dict[str, Any]  # a message as its constructor takes it

_MESSAGES = """
HloSnapshot: hlo=1:HloProto arguments=2:*LiteralProto result=3:LiteralProto
  execution_platform=4:string
HloUnoptimizedSnapshot: hlo_module=1:HloModuleProto partitions=2:*HloInputs version=3:int32
HloInputs: arguments=1:*LiteralProto arguments_descriptors=2:*LiteralDescriptor
LiteralDescriptor: version=1:int32 argument_size_bytes=2:uint64
HloProto: hlo_module=1:HloModuleProto buffer_assignment=3:BufferAssignmentProto

BufferAssignmentProto: logical_buffers=1:*LogicalBuffer buffer_aliases=2:*BufferAlias
  buffer_allocations=3:*BufferAllocation heap_simulator_traces=4:*HeapTrace
  ~peak_buffers=5:*PeakBuffers
LogicalBuffer: id=1 size=2 defined_at=3:BufferLocation color=4
BufferLocation: ~computation_name=1:string instruction_name=2:string shape_index=3:*int64
  instruction_id=4
BufferAlias: source_buffer_id=1 location=2:BufferLocation
BufferAllocation: index=1 size=2 is_thread_local=3:bool is_entry_computation_parameter=5:bool
  parameter_number=6 maybe_live_out=7:bool color=8 assigned=9:*AssignedBuffer
  parameter_shape_index=10:*int64 is_tuple=11:bool is_constant=12:bool
  ~is_parameter_aliased_with_output=13:bool
AssignedBuffer: logical_buffer_id=1 offset=2 size=3 ~element_type=4:PrimitiveType
HeapTrace: events=1:*HeapEvent whole_module_simulation=2:bool buffer_allocation_index=3
HeapEvent: kind=1:HeapEventKind buffer_id=2 computation_name=3:string instruction_name=4:string
  share_with_canonical_id=5
PeakBuffers: index=1 logical_buffer_ids=2:*int64

XPlane: name=2:bytes lines=3:*XLine event_metadata=4:*XEventEntry stat_metadata=5:*XStatEntry
  stats=6:*XStat
XLine: name=2:bytes timestamp_ns=3 events=4:*XEvent
XEvent: metadata_id=1 offset_ps=2 duration_ps=3 stats=4:*XStat
XStat: metadata_id=1 uint64_value=3:uint64 int64_value=4 str_value=5:bytes ref_value=7:uint64
XEventEntry: key=1 value=2:XEventMetadata
XEventMetadata: name=2:bytes display_name=4:bytes stats=5:*XStat
XStatEntry: key=1 value=2:XStatMetadata
XStatMetadata: name=2:bytes

HloModuleProto: name=1:string entry_computation_name=2:string computations=3:*HloComputationProto
  host_program_shape=4:ProgramShapeProto ~id=5 entry_computation_id=6 schedule=7:Schedule
  input_output_alias=8:Aliases ~dynamic_parameter_binding=9:Empty
  ~cross_program_prefetches=10:*Prefetch ~is_dynamic=11:bool spmd_output_sharding=12:OpSharding
  ~profile_info=13:*ModuleProfile spmd_parameters_shardings=14:*OpSharding
  device_assignment=15:DeviceAssignment ~use_auto_spmd_partitioning=16:bool
  stack_frame_index=17:StackFrameIndex buffer_donor=18:BufferDonors
  frontend_attributes=19:FrontendAttributes original_value_recovery_table=20:RecoveryTable
  ~device_type=21:string payloads=22:*bytes ~pjrt_id=23:?int64 debug_attributes=24:*DebugEntry
  backend_config=25:bytes
Empty:
Schedule: sequences=1:int64>Sequence
Sequence: instruction_ids=1:*int64
Aliases: entries=1:*Alias
Alias: output_shape_index=1:*int64 parameter_number=2 parameter_shape_index=3:*int64
  kind=4:AliasKind
BufferDonors: entries=1:*BufferDonor
BufferDonor: parameter_number=1 parameter_shape_index=2:*int64
Prefetch: parameter=1 index=2:*int64 offset=3
ModuleProfile: profile_type=1:ModuleProfileType relative_speedup=2:double
  profile_source=3:ProfileSource compilation_event=4:CompilationEvent fingerprint=5:string
DeviceAssignment: replica_count=1:int32 computation_count=2:int32
  computation_devices=3:*ComputationDevice
ComputationDevice: replica_device_ids=1:*int64
StackFrameIndex: file_names=1:*string function_names=2:*string file_locations=3:*FileLocation
  stack_frames=4:*StackFrame
FileLocation: file_name_id=1:int32 function_name_id=2:int32 line=3:int32 end_line=5:int32
  column=4:int32 end_column=6:int32
StackFrame: file_location_id=1:int32 parent_frame_id=2:int32
RecoveryTable: entries=1:*Recovery
Recovery: old_original_array=1:OriginalArray new_original_array=2:OriginalArray
  recovery_module=3:HloModuleProto
DebugEntry: original_array=1:OriginalArray debug_attributes=2:*DebugAttributes
DebugAttributes: log_mode=1:LogMode callback_id=2 op_id=3 partitioned=4:bool
  ~operands_sharding=5:string

HloComputationProto: name=1:string instructions=2:*HloInstructionProto
  program_shape=4:ProgramShapeProto id=5 root_id=6 is_fusion_computation=7:bool
  execution_thread=8:string backend_config=9:bytes

HloInstructionProto: name=1:string opcode=2:string shape=3:ShapeProto metadata=7:OpMetadata
  literal=8:?LiteralProto parameter_number=9 fusion_kind=11:string tuple_index=13
  dimensions=14:*int64 window=15:Window convolution_dimension_numbers=16:ConvolutionDimensions
  slice_dimensions=17:*SliceDimension exponent_bits=18:int32 mantissa_bits=19:int32
  dynamic_slice_sizes=20:*int64 padding_config=21:Padding outfeed_config=22:bytes
  distribution=23:RandomDistribution epsilon=24:float feature_index=25 channel_id=26:?int64
  infeed_config=27:bytes custom_call_target=28:string outfeed_shape=29:ShapeProto
  dot_dimension_numbers=30:DotDimensions fft_type=31:FftType fft_length=32:*int64
  gather_dimension_numbers=33:GatherDimensions gather_slice_sizes=34:*int64 id=35
  operand_ids=36:*int64 control_predecessor_ids=37:*int64 called_computation_ids=38:*int64
  sharding=40:OpSharding backend_config=43:bytes all_reduce_id=45 is_host_transfer=47:bool
  scatter_dimension_numbers=48:ScatterDimensions replica_groups=49:*ReplicaGroup
  feature_group_count=50 precision_config=51:PrecisionConfig source_target_pairs=52:*SourceTarget
  domain_entry_sharding=54:OpSharding domain_exit_sharding=55:OpSharding constrain_layout=56:bool
  operand_shapes_with_layout=57:*ShapeProto batch_group_count=58
  triangular_solve_options=59:TriangularSolveOptions is_stable=60:?bool
  parameter_replication=61:ParameterReplication cholesky_options=62:CholeskyOptions
  comparison_direction=63:string custom_call_has_side_effect=65:bool delta=66
  indices_are_sorted=67:bool frontend_attributes=68:FrontendAttributes unique_indices=69:bool
  rng_algorithm=70:RandomAlgorithm use_global_device_ids=71:bool comparison_type=72:string
  is_cross_program_prefetch=73:bool output_operand_aliasing=74:*OperandAlias
  padding_type=75:PaddingType custom_call_schedule=76:CustomCallSchedule
  custom_call_api_version=77:ApiVersion ~async_group_id=78 async_execution_thread=79:string
  cross_program_prefetch_index=80:?int32 k=81 statistics_viz=82:Statistics largest=85:bool
  collective_device_list=87:DeviceList original_value=88:OriginalValue is_composite=89:bool
  ragged_dot_dimension_numbers=90:RaggedDotDimensions result_accuracy=91:ResultAccuracy
  iota_collective_device_list=92:IotaGroups mesh_axes_replica_group_list=93:MeshGroups
  is_reverse=94:bool num_carries=95 is_associative=96:TriState conv_kind=97:ConvolutionKind
  sparsity_config=98:Sparsity backend_config_payload=99:Payload has_dynamic_root=100:?bool
  block_scaling_config=101:BlockScaling comparison_order=102:string shuffle_mode=103:ShuffleMode
Payload: value=1:?bytes id=2:?int64
OpMetadata: op_type=1:string op_name=2:string source_file=3:string source_line=4:int32
  source_end_line=17:int32 source_column=18:int32 source_end_column=19:int32
  profile_type=5:*ProfileType deduplicated_name=12:string scheduling_name=16:string
  stack_frame_id=15:int32 metadata_payload=20:Payload scheduler_cost_us=21:?float
  scheduler_cost_source=22:string ~creation_pass_id=6
  ~logical_creation_pass_id=7 ~size_of_generated_code_in_bytes=8
  ~size_of_memory_working_set_in_bytes=9 ~profile_info=10:OpProfile ~preserve_layout=13:bool
OpProfile: profile_type=1:*ProfileType relative_speedup=2:double profile_source=3:ProfileSource
  compilation_event=4:CompilationEvent
Window: dimensions=1:*WindowDimension
WindowDimension: size=1 stride=2 padding_low=3 padding_high=4 base_dilation=6 window_dilation=5
  window_reversal=7:bool
ConvolutionDimensions: input_batch_dimension=7 input_feature_dimension=8
  input_spatial_dimensions=11:*int64 kernel_input_feature_dimension=3
  kernel_output_feature_dimension=4 kernel_spatial_dimensions=6:*int64 output_batch_dimension=9
  output_feature_dimension=10 output_spatial_dimensions=12:*int64
SliceDimension: start=1 limit=2 stride=3
Padding: dimensions=1:*PaddingDimension
PaddingDimension: edge_padding_low=1 edge_padding_high=2 interior_padding=3
DotDimensions: lhs_contracting_dimensions=1:*int64 rhs_contracting_dimensions=2:*int64
  lhs_batch_dimensions=3:*int64 rhs_batch_dimensions=4:*int64
RaggedDotDimensions: dot_dimension_numbers=1:DotDimensions lhs_ragged_dimensions=2:*int64
  rhs_group_dimensions=3:*int64
GatherDimensions: offset_dims=1:*int64 collapsed_slice_dims=2:*int64 start_index_map=3:*int64
  index_vector_dim=4 operand_batching_dims=5:*int64 start_indices_batching_dims=6:*int64
ScatterDimensions: update_window_dims=1:*int64 inserted_window_dims=2:*int64
  scatter_dims_to_operand_dims=3:*int64 index_vector_dim=4 input_batching_dims=5:*int64
  scatter_indices_batching_dims=6:*int64
PrecisionConfig: operand_precision=1:*Precision algorithm=2:DotAlgorithm
SourceTarget: source=1 target=2
TriangularSolveOptions: left_side=1:bool lower=2:bool unit_diagonal=3:bool transpose_a=4:Transpose
CholeskyOptions: lower=1:bool
ParameterReplication: replicated_at_leaf_buffers=1:*bool
FrontendAttributes: map=1:string>string
OperandAlias: output_shape_index=1:*int64 operand_index=2 operand_shape_index=3:*int64
Statistics: stat_index_to_visualize=1 statistics=2:*Statistic
Statistic: stat_name=1:string stat_val=2:double
OriginalValue: elements=1:*OriginalElement is_synthetic_call=2:bool call_hierarchy=3:string
OriginalElement: shape_index=1:*int64 original_array=2:OriginalArray
OriginalArray: instruction_name=1:string shape_index=2:*int64
ResultAccuracy: mode=1:?AccuracyMode tolerance=2:Tolerance
Tolerance: atol=1:double rtol=2:double ulps=3
Sparsity: lhs=1:TensorSparsity rhs=2:TensorSparsity
TensorSparsity: num_non_zero=1 block_size=2 dimension=3 stride=4 idx=5:int32
BlockScaling: lhs=1:TensorScaling rhs=2:TensorScaling
TensorScaling: scale_idx=1:int32 zero_idx=2:?int32 strides=3:*int64 steps=4:*int64
  block_sizes=5:*int64 scale_subdimensions=6:*Subdimensions
Subdimensions: dimensions=1:*int64
ShuffleMode: rotate=1:Rotate
Rotate: shifts=1:*int64

ReplicaGroup: replica_ids=1:*int64
DeviceList: replica_groups=1:*ReplicaGroup iota_replica_group_list=2:IotaGroups
IotaGroups: num_replica_groups=1 num_devices_per_group=2 iota_reshape_dims=3:*int64
  iota_transpose_perm=4:*int32
MeshGroups: mesh=1:Mesh axes=2:*AxisRef
Mesh: axes=1:*MeshAxis device_ids=2:*int64 iota_transform=3:IotaTransform
MeshAxis: name=1:string size=2
IotaTransform: reshape_dims=1:*int64 transpose_perm=2:*int64
AxisRef: mesh_axis_index=1 sub_axis_info=2:SubAxis
SubAxis: pre_size=1 size=2
OpSharding: type=1:ShardingType ~tile_shape=2:ShapeProto tile_assignment_dimensions=3:*int64
  tile_assignment_devices=4:*int64 tuple_shardings=5:*OpSharding replicate_on_last_tile_dim=6:bool
  metadata=7:*OpMetadata last_tile_dims=8:*ShardingType iota_reshape_dims=9:*int64
  iota_transpose_perm=10:*int32 is_shard_group=11:bool shard_group_id=12
  shard_group_type=13:ShardGroupType named_sharding=14:NamedSharding
NamedSharding: mesh=2:Mesh dim_shardings=3:*DimensionSharding replicated_axes=4:*AxisRef
  unreduced_axes=5:*AxisRef metadata=6:*OpMetadata manual_axes=7:*AxisRef reduction_op=8:Reduction
DimensionSharding: axes=1:*AxisRef is_closed=2:bool

ShapeProto: element_type=2:PrimitiveType dimensions=3:*int64 tuple_shapes=4:*ShapeProto
  layout=5:Layout is_dynamic_dimension=6:*bool
Layout: minor_to_major=1:*int64 ~format=4:LayoutFormat tiles=6:*Tile element_size_in_bits=7
  memory_space=8 ~dim_level_types=9:*LevelType physical_shape=10:ShapeProto
  index_primitive_type=11:PrimitiveType pointer_primitive_type=12:PrimitiveType
  ~dim_unique=13:*bool ~dim_ordered=14:*bool dynamic_shape_metadata_prefix_bytes=15
  tail_padding_alignment_in_elements=16 split_configs=17:*Split
Tile: dimensions=1:*int64
Split: dimension=1 split_indices=2:*int64
ProgramShapeProto: parameters=1:*ShapeProto result=2:ShapeProto parameter_names=3:*string
LiteralProto: shape=1:ShapeProto preds=2:*bool u8s=3:bytes s32s=4:*int32 s64s=5:*int64
  u32s=6:*uint32 u64s=7:*uint64 f32s=8:*float f64s=9:*double tuple_literals=10:*LiteralProto
  f16s=11:bytes c64s=12:*float bf16s=13:bytes s8s=15:bytes u16s=16:bytes s16s=17:bytes
  c128s=18:*double f8e5m2s=19:bytes f8e4m3fns=20:bytes s4s=21:bytes u4s=22:bytes
  f8e4m3b11fnuzs=23:bytes f8e5m2fnuzs=24:bytes f8e4m3fnuzs=25:bytes s2s=26:bytes u2s=27:bytes
  f8e4m3s=28:bytes f8e3m4s=29:bytes s1s=30:bytes u1s=31:bytes f4e2m1fns=32:bytes
  f8e8m0fnus=33:bytes dynamic_sizes=34:*int32 f6e3m2fns=35:bytes f6e2m3fns=36:bytes
  f8e5m3fnus=37:bytes ~hlokit_run=10000:*uint32
"""

# Values count from 0. A word that ends in `_` starts each of the names after it.
_ENUMS = """
AccuracyMode: DEFAULT HIGHEST
AliasKind: UNDEFINED_ALIAS MAY_ALIAS MUST_ALIAS
ApiVersion: API_VERSION_ UNSPECIFIED ORIGINAL STATUS_RETURNING STATUS_RETURNING_UNIFIED TYPED_FFI
CompilationEvent: COMPILATION_EVENT_ UNKNOWN_EVENT FIRST_COMPILATION RECOMPILATION
ConvolutionKind: CONVOLUTION_KIND_ UNSET FPROP DGRAD WGRAD
CustomCallSchedule: SCHEDULE_ NONE LATEST EARLIEST
DotAlgorithm: ALG_UNSET ALG_DOT_ ANY_F8_ANY_F8_F32 ANY_F8_ANY_F8_F32_FAST_ACCUM F16_F16_F16
  F16_F16_F32 BF16_BF16_BF16 BF16_BF16_F32 BF16_BF16_F32_X3 BF16_BF16_F32_X6 TF32_TF32_F32
  TF32_TF32_F32_X3 F32_F32_F32 F64_F64_F64 BF16_BF16_F32_X9 BF16_BF16_FP8X3 BF16_BF16_FP8X4
FftType: FFT IFFT RFFT IRFFT
HeapEventKind: ALLOC FREE SHARE_WITH
LayoutFormat: INVALID_FORMAT DENSE SPARSE
LevelType: DIM_ DENSE COMPRESSED SINGLETON LOOSE_COMPRESSED
LogMode: NONE DEFAULT FUSION_DEBUGGER NO_FUSION GUARANTEED
ModuleProfileType: INVALID FLAG FUSION LAYOUT DOT FLAGNET SHARDING SCHEDULE
PaddingType: PADDING_ INVALID VALID SAME
Precision: DEFAULT HIGH HIGHEST PACKED_NIBBLE
ProfileSource: PROFILE_SOURCE_ UNKNOWN_SOURCE EMBEDDED REMOTE
ProfileType: INVALID WINDOW FLAG INTEGER
RandomAlgorithm: RNG_ DEFAULT THREE_FRY PHILOX
RandomDistribution: RNG_ INVALID UNIFORM NORMAL
Reduction: SUM MAX MIN
ShardGroupType: AS LIKE
ShardingType: REPLICATED MAXIMAL TUPLE OTHER MANUAL UNKNOWN UNREDUCED
Transpose: TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT
TriState: TRI_STATE_ UNSPECIFIED TRUE FALSE
"""

_FIELD = re.compile(r"(~?)(\w+)=(\d+):?([*?]?)(?:(\w+)>)?(\w*)")
_Field = descriptor_pb2.FieldDescriptorProto
_RENAMED = {"INVALID": "PRIMITIVE_TYPE_INVALID", "OPAQUE": "OPAQUE_TYPE"}


def message_class(name: str, *, complete: bool = False) -> Any:
    """Unless `complete`, it lacks the `~` fields and holds literals as their bytes."""
    return _classes(complete)[f"xla.{name}"]


@functools.cache
def _classes(complete: bool) -> dict[str, Any]:
    """All of them are kept alive. Protobuf holds them weakly, and crashes if it hands one out
    while another thread, such as that of a progress bar, is collecting it as garbage."""
    outer = _pool(complete).FindFileByName("hlokit.proto").message_types_by_name.values()
    messages = (inner for each in outer for inner in (each, *each.nested_types))
    return {each.full_name: message_factory.GetMessageClass(each) for each in messages}


def decode(name: str, data: Piece, *, complete: bool = False) -> Message:
    message = message_class(name, complete=complete)()
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeError):
        if len(data) > MAX_MESSAGE_SIZE:
            raise ParseError(f"this {name} is over protobuf's limit of 2 GiB") from None
        problem = "truncated, damaged, or nested over protobuf's limit of 100 levels"
        raise ParseError(f"this {name} is {problem}") from None
    return message


def encode(message: Message) -> bytes:
    try:
        data: bytes = message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise HloError("this is too large or too deeply nested for a proto") from None
    return data


def _definitions(table: str) -> dict[str, list[str]]:
    found = re.findall(r"^(\w+):(.*(?:\n .*)*)", table, re.M)
    return {name: body.split() for name, body in found}


def _enum_values() -> dict[str, dict[str, int]]:
    enums = {"PrimitiveType": {_RENAMED.get(t.name, t.name): t.number for t in ElementType}}
    for name, words in _definitions(_ENUMS).items():
        values = enums[name] = {}
        prefix = ""
        for word in words:
            if word.endswith("_"):
                prefix = word
            else:
                values[prefix + word] = len(values)
    return enums


@functools.cache
def _pool(complete: bool) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="hlokit.proto", package="xla", syntax="proto3")
    enums = _enum_values()
    for name, values in enums.items():
        # Each gets a message around it, since enums in one scope may not share a value's name.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for label, number in values.items():
            enum.value.add(name=label, number=number)

    def typed(kind: str) -> Fields:
        if kind == "LiteralProto" and not complete:
            kind = "bytes"
        if kind in enums:
            return {"type": _Field.TYPE_ENUM, "type_name": f".xla.{kind}.Value"}
        if kind[0].isupper():
            return {"type": _Field.TYPE_MESSAGE, "type_name": f".xla.{kind}"}
        return {"type": _Field.Type.Value(f"TYPE_{kind.upper()}")}

    for owner, words in _definitions(_MESSAGES).items():
        message = file.message_type.add(name=owner)
        for carried, name, digits, mark, key, kind in _FIELD.findall(" ".join(words)):
            if carried and not complete:
                continue
            if key:
                entry = message.nested_type.add(name=f"{name.title()}Entry")
                entry.options.map_entry = True
                entry.field.add(name="key", number=1, label=_Field.LABEL_OPTIONAL, **typed(key))
                entry.field.add(name="value", number=2, label=_Field.LABEL_OPTIONAL, **typed(kind))
                mark, kind = "*", f"{owner}.{entry.name}"
            field = message.field.add(name=name, number=int(digits), **typed(kind or "int64"))
            field.label = _Field.LABEL_REPEATED if mark == "*" else _Field.LABEL_OPTIONAL
            if mark == "?":
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"has_{name}")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
