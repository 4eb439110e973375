# frozen_string_literal: true

require 'erb'
require 'fileutils'
require_relative 'job_source'
require_relative 'template_api'
require_relative 'template_error'

module Trimtab
  # Renders the templates of one job for one instance.
  class Renderer
    SECONDS = 10
    BYTES = 2 << 30

    def initialize(instance, job, source_folder)
      @instance = instance
      @job = job
      @source_folder = source_folder
    end

    # Replaces `folder`. Folders and what is under bin/ get `mode`, and other files cannot be run.
    def write(folder, mode)
      limit_memory
      Trimtab.within("job #{@job}") do
        source = JobSource.new(@source_folder)
        defaults = source.defaults
        spec = Marshal.dump(@instance.spec(@job, defaults))
        FileUtils.rm_rf(folder)
        FileUtils.mkdir_p(folder, mode: mode)
        source.templates.each do |name, file, destination|
          # A copy each, since templates change what `p` returns.
          text = render(name, file, Marshal.load(spec), defaults.keys)
          path = File.join(folder, destination)
          FileUtils.mkdir_p(File.dirname(path), mode: mode)
          File.binwrite(path, text, perm: 0o600)
          File.chmod(destination.start_with?('bin/') ? mode : mode & 0o660, path)
        end
      end
    end

    private

    def render(name, file, spec, declared)
      raise Failure, "template #{name} is missing; add it, or remove it from the spec" unless File.file?(file)

      erb = ERB.new(File.read(file), trim_mode: '-')
      erb.filename = file
      begin
        watchdog = watch(name, erb)
        erb.result(TemplateApi::Context.new(spec).template_binding)
      rescue SignalException
        raise
      rescue Exception => e # Templates call `abort`, too.
        raise Failure, TemplateError.new(name, erb, declared).describe(e)
      ensure
        watchdog&.kill
      end
    end

    # It raises nothing in the template, which could rescue that.
    def watch(name, erb)
      rendering = Thread.current
      Thread.new do
        sleep SECONDS
        place = TemplateError.new(name, erb).place(rendering.backtrace)
        Trimtab.fail_with("job #{@job}: #{place}: it did not end within #{SECONDS} s; look for a loop")
      end
    end

    def limit_memory
      Process.setrlimit(:DATA, [BYTES, *Process.getrlimit(:DATA)].min)
    rescue Errno::EINVAL
      # macOS has no such limit.
    end
  end
end
