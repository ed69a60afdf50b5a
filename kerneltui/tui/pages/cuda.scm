(comment) @comment
[(string_literal) (raw_string_literal) (char_literal) (system_lib_string)] @string
[(number_literal) (true) (false) (null)] @number
[(primitive_type) (sized_type_specifier) (type_identifier) (auto)] @type

[
  "if" "else" "for" "while" "do" "switch" "case" "default" "break" "continue" "return" "goto"
  "struct" "class" "union" "enum" "typedef" "using" "namespace" "template" "typename" "operator"
  "const" "constexpr" "static" "extern" "inline" "volatile" "sizeof" "static_assert" "asm"
  "__restrict__"
] @keyword

[
  "__global__" "__device__" "__host__" "__shared__" "__constant__" "__grid_constant__"
  "__forceinline__" "__noinline__" "__launch_bounds__"
] @cuda

[
  "#include" "#define" "#if" "#ifdef" "#ifndef" "#elif" "#else" "#endif" (preproc_directive)
] @directive

(function_declarator declarator: (identifier) @function)
(call_expression function: (identifier) @function)
(template_function name: (identifier) @function)

((identifier) @cuda (#match? @cuda "^(threadIdx|blockIdx|blockDim|gridDim|warpSize)$"))
((identifier) @number (#match? @number "^[A-Z][A-Z0-9_]+$"))
