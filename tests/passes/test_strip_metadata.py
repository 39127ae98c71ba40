def test_metadata_goes_from_shardings_too(hlo):
    module = hlo.run_and_filecheck(
        """ENTRY e {
          ROOT x = f32[] parameter(0), sharding={replicated metadata={op_name="s"}},
            metadata={op_name="secret" source_file="model.py"}
        }""",
        "strip-metadata",
        "CHECK: parameter(0), sharding={replicated}{{$}}",
    )
    assert not hlo.run_pass("strip-metadata", module)
