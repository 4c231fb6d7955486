//lint:file-ignore SA1019 Drivers may still have only the deprecated interfaces.

package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

// convertArgs turns a caller's arguments into the driver's, in place, by the rules
// of [driver.NamedValueChecker]. stmt may be nil. The errors read as those of
// database/sql, which cannot always do this itself: it converts before it passes the
// context that a checkout needs.
func convertArgs(conn driver.Conn, stmt driver.Stmt, args []driver.NamedValue) ([]driver.NamedValue, error) {
	checker, ok := stmt.(driver.NamedValueChecker)
	if !ok {
		checker, _ = conn.(driver.NamedValueChecker)
	}
	inputs := -1
	if stmt != nil {
		inputs = stmt.NumInput()
	}
	kept := 0
	for i := range args {
		args[kept] = args[i]
		arg := &args[kept]
		arg.Ordinal = kept + 1
		err := driver.ErrSkip
		if checker != nil {
			err = checker.CheckNamedValue(arg)
		}
		if columns, ok := stmt.(driver.ColumnConverter); ok && err == driver.ErrSkip {
			err = convertColumn(columns, inputs, arg)
		}
		if err == driver.ErrSkip {
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
		switch {
		case err == nil:
			kept++
		case err == driver.ErrRemoveArgument:
		case arg.Name != "":
			return nil, fmt.Errorf("sql: converting argument with name %q type: %w", arg.Name, err)
		default:
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", arg.Ordinal, err)
		}
	}
	if inputs != -1 && kept != inputs {
		return nil, fmt.Errorf("sql: expected %d arguments, got %d", inputs, kept)
	}
	return args[:kept], nil
}

func convertColumn(columns driver.ColumnConverter, inputs int, arg *driver.NamedValue) (err error) {
	if inputs >= 0 && arg.Ordinal > inputs {
		return nil // there is no such column, which the count will show
	}
	given := arg.Value
	if _, ok := given.(driver.Valuer); ok {
		if given, err = driver.DefaultParameterConverter.ConvertValue(given); err != nil {
			return err
		}
	}
	arg.Value, err = columns.ColumnConverter(arg.Ordinal - 1).ConvertValue(given)
	if err == nil && !driver.IsValue(arg.Value) {
		return fmt.Errorf("driver ColumnConverter error converted %T to unsupported type %T", given, arg.Value)
	}
	return err
}

// plainArgs is convertArgs for a method that takes neither names nor a context.
func plainArgs(ctx context.Context, conn driver.Conn, stmt driver.Stmt, args []driver.NamedValue) ([]driver.Value, error) {
	args, err := convertArgs(conn, stmt, args)
	if err != nil {
		return nil, err
	}
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return nil, errors.New("sql: driver does not support the use of Named Parameters")
		}
		values[i] = arg.Value
	}
	return values, ctx.Err()
}

func numbered(values []driver.Value) []driver.NamedValue {
	args := make([]driver.NamedValue, len(values))
	for i, value := range values {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return args
}
