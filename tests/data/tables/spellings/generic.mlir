!text = !tf_type.string
#name = dense<["words.txt"]> : tensor<1x!tf_type.string>
"builtin.module"() ({
  "tf_saved_model.asset"() <{filename = "others.txt", sym_name = "asset"}> : () -> ()
  "func.func"() <{arg_attrs = [{}, {tf_saved_model.bound_input = @asset}], function_type = (tensor<i1>, tensor<!text>) -> (), sym_name = "main"}> ({
  ^bb0(%arg0: tensor<i1>, %arg1: tensor<!text>):
    %0 = "tf.HashTableV2"() <{key_dtype = !text, value_dtype = i64}> : () -> tensor<!tf_type.resource>
    "func.call"(%0, %arg1) <{callee = @fill}> : (tensor<!tf_type.resource>, tensor<!text>) -> ()
    %1 = "arith.constant"() <{value = #name}> : () -> tensor<1x!text>
    %vocab_keys = "tf.HashTableV2"() <{key_dtype = !text, value_dtype = i64}> : () -> tensor<!tf_type.resource>
    "tf.InitializeTableFromTextFileV2"(%vocab_keys, %1) <{key_index = -2 : i64, value_index = -1 : i64}> : (tensor<!tf_type.resource>, tensor<1x!text>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<!tf_type.resource>, tensor<!text>) -> (), sym_name = "fill", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<!tf_type.resource>, %arg1: tensor<!text>):
    "tf.InitializeTableFromTextFileV2"(%arg0, %arg1) <{key_index = -2 : i64, value_index = -1 : i64}> : (tensor<!tf_type.resource>, tensor<!text>) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()
