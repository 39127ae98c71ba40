!text = !tf_type.string
#name = dense<["words.txt"]> : tensor<1x!tf_type.string>
"builtin.module"() ({
  "tf_saved_model.asset"() <{filename = "others.txt", sym_name = "asset"}> : () -> ()
  "func.func"() <{arg_attrs = [{}, {tf_saved_model.bound_input = @asset}], function_type = (tensor<i1>, tensor<!text>) -> (), sym_name = "main"}> ({
  ^bb0(%arg0: tensor<i1>, %arg1: tensor<!text>):
    %0 = "tf.HashTableV2"() <{key_dtype = !text, value_dtype = i64}> : () -> tensor<!tf_type.resource>
    "func.call"(%0, %arg1) <{callee = @fill}> : (tensor<!tf_type.resource>, tensor<!text>) -> ()
    %vocab_keys = "tf.HashTableV2"() <{key_dtype = !text, value_dtype = i64}> : () -> tensor<!tf_type.resource>
    %vocab1_keys = "tf.Const"() <{value = dense<["oak", "elm"]> : tensor<2x!tf_type.string>}> : () -> tensor<2x!tf_type.string>
    %vocab1_values = "tf.Const"() <{value = dense<[0, 1]> : tensor<2xi64>}> : () -> tensor<2xi64>
    "tf.LookupTableImportV2"(%vocab_keys, %vocab1_keys, %vocab1_values) : (tensor<!tf_type.resource>, tensor<2x!tf_type.string>, tensor<2xi64>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<!tf_type.resource>, tensor<!text>) -> (), sym_name = "fill", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<!tf_type.resource>, %arg1: tensor<!text>):
    %vocab2_keys = "tf.Const"() <{value = dense<["ash"]> : tensor<1x!tf_type.string>}> : () -> tensor<1x!tf_type.string>
    %vocab2_values = "tf.Const"() <{value = dense<[0]> : tensor<1xi64>}> : () -> tensor<1xi64>
    "tf.LookupTableImportV2"(%arg0, %vocab2_keys, %vocab2_values) : (tensor<!tf_type.resource>, tensor<1x!tf_type.string>, tensor<1xi64>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
