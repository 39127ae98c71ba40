import textwrap

import pytest

import hlokit
from hlokit import HloWarning

MIB = 2**20
GPU = """RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8388608 bytes.
BufferAssignment stats:
             parameter allocation:    1.00MiB
                 total allocation:   20.00MiB
Peak buffers:
\tBuffer 1:
\t\tSize: 8.00MiB
\t\tOperator: op_name="jit(step)/mixer/dot_general" source_file="mixer.py" source_line=31
\t\tXLA Label: fusion
\t\tShape: f32[2,1024,1024]
\t\t==========================

\tBuffer 2:
\t\tSize: 8.00MiB
\t\tXLA Label: fusion
\t\tShape: f32[2,1024,1024]
\t\t==========================

\tBuffer 3:
\t\tSize: 1.00MiB
\t\tEntry Parameter Subshape: bf16[512,1024]
\t\t==========================
"""
SCRATCH = """
  {}. Size: 6.00M
     Operator: op_name="jit(decode)/mix/pallas_call" stack_frame_id=12
     Shape: f32[12,1024,128]{{2,1,0:T(8,128)}}
     XLA label: mix.3 = custom-call(pages.1, ...(+2)), custom_call_target="tpu_custom_call"
     Allocation type: scoped
     ==========================
"""
VMEM = f"""Ran out of memory in memory space vmem. Used 13.00M of 10.00M vmem.

  Largest program allocations in vmem:
{SCRATCH.format(1)}{SCRATCH.format(2)}
  3. Size: 512.0K
     XLA label: register allocator spill slots call depth 2
     Allocation type: scoped
"""
STACK = (
    "Ran out of memory in memory space vmem while allocating on stack for %mix.1 = f32[8,128] "
    'custom-call(%x), custom_call_target="tpu_custom_call". Scoped allocation with size 17.00M '
    "and limit 16.00M exceeded scoped vmem limit by 1.00M."
)
PASTED = {
    "as it is": str,
    "from a log": lambda text: textwrap.indent(text, "(Worker pid=42) 03-04 10:11:12 [a.py:7] "),
    "twice": lambda text: f"{text}\n{text}",
    "on Windows": lambda text: text.replace("\n", "\r\n"),
}


def read(text):
    with pytest.warns(HloWarning):
        return hlokit.inspection.memory(hlokit.parse(text, lenient=True))


@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
def test_the_peak_buffers_of_a_gpu(paste):
    found = read(paste(GPU))
    arrays = [(each.bytes // MIB, each.kind) for each in found.live_at()]
    assert arrays == [(8, "temporary"), (8, "temporary"), (1, "argument")]
    assert "mixer.py:31" in str(found)
    assert "XLA's report says that 20.0 MiB is needed." in str(found)


@pytest.mark.parametrize("paste", PASTED.values(), ids=PASTED)
@pytest.mark.parametrize(("text", "listed", "limit"), [(VMEM, 12.5, 10), (STACK, 17, 16)])
def test_scoped_vmem_is_scratch_and_has_a_limit(paste, text, listed, limit):
    found = read(paste(text))
    assert (found.space, found.peak_bytes) == (1, listed * MIB)
    assert {each.kind for each in found.live_at()} == {"temporary"}
    assert f"the limit is {limit}.0 MiB" in str(found)


def test_like_results_of_one_instruction_all_count():
    entry = """{}. Size: 4.00M
      Shape: f32[8192,128]{{1,0:T(8,128)}}
      XLA label: fusion.7 = fusion(points.1), kind=kLoop, calls=fused.7
      ========================
    """
    assert read(entry.format(1) + entry.format(2)).peak_bytes // MIB == 8


@pytest.mark.parametrize("text", [GPU, VMEM])
def test_the_strict_reader_names_the_flag(text):
    with pytest.raises(hlokit.ParseError, match="out-of-memory report of 3 arrays; --lenient"):
        hlokit.parse(text)
