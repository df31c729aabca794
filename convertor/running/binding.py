from convertor.data.feeds import bind as bind
